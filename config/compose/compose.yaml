# Two replicas in front of your API, with Redis and Prometheus. See docs/deployment.md.
name: tagcache

x-replica: &replica
  build: ../..
  command: [serve, --config, /etc/tagcache/tagcache.toml]
  environment:
    TAGCACHE_UPSTREAM__URL: ${TAGCACHE_UPSTREAM__URL:-http://host.docker.internal:3000}
    TAGCACHE_ADMIN__TOKEN: ${TAGCACHE_ADMIN__TOKEN:?choose an admin token}
  # The directory, since a mounted file misses the edits of any editor that replaces it.
  volumes: ["./settings:/etc/tagcache:ro"]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    redis: {condition: service_healthy}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Above proxy.shutdown_timeout: a replica that is killed makes the others invalidate everything.
  stop_grace_period: 30s
  restart: unless-stopped

services:
  tagcache-1:
    <<: *replica
    hostname: tagcache-1
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]

  tagcache-2:
    <<: *replica
    hostname: tagcache-2
    ports: ["127.0.0.1:8090:8080", "127.0.0.1:8091:8081"]

  redis:
    image: docker.io/library/redis:8-alpine
    # No persistence: a restart voids the cache anyway.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../charts/tagcache/files/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
