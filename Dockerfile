# The runtime image needs libgcc, and a glibc at least as new as the build image's.
ARG BUILD_IMAGE=docker.io/library/rust:1.100-slim-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /build

# Dependencies get a layer of their own, built against empty stand-ins for the manifest's targets.
COPY Cargo.toml Cargo.lock ./
RUN mkdir -p src benches tests/integration \
 && touch src/lib.rs \
 && for target in src/main.rs benches/threads.rs tests/integration/main.rs; do echo 'fn main() {}' > "$target"; done \
 && cargo build --release --locked --bin tagcache

# Cargo goes by modification time, and the real sources can be older than the stand-ins.
COPY src src
RUN touch src/lib.rs src/main.rs \
 && cargo build --release --locked --bin tagcache \
 && strip target/release/tagcache

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="tagcache" \
      org.opencontainers.image.description="A reverse-proxy cache for REST APIs that never serves what was invalidated"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /build/target/release/tagcache /usr/local/bin/tagcache

# The admin listener stays on loopback until it is given an address and a token.
ENV TAGCACHE_PROXY__LISTEN=0.0.0.0:8080
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/tagcache"]
CMD ["serve"]
