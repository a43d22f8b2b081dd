# Every optional part of the chart, laid over minimal.yaml.
config:
  # Integers, also large ones, must not turn into floats on their way to TOML.
  proxy: {max_connections: 2000000}
  cache: {max_variants: 32, key_headers: [accept-language]}
  audit: {sample: 0.01}
  routes:
    - path: /books/{id}
      ttl: 5m
      tags: ["book:{id}"]
      invalidates: ["book:{id}", books]
    - path: /me/{*rest}
      credentials: partition
  tables:
    - {name: books, tags: [books, "book:{id}"]}
reloadInPlace: true
bindAddress: "[::]"
proxy:
  service: {type: LoadBalancer, port: 443, annotations: {team: api}}
  tlsSecret: {name: tagcache-tls}
redis:
  urlSecret: {name: redis}
  passwordSecret: {name: redis}
postgres:
  urlSecret: {name: postgres}
podDisruptionBudget: {maxUnavailable: 25%}
autoscaling:
  enabled: true
  behavior: {scaleDown: {stabilizationWindowSeconds: 600}}
networkPolicy:
  enabled: true
  proxyFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  egress: [{ports: [{port: 53, protocol: UDP}]}, {to: [{podSelector: {}}]}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, disabled: [TagcacheHitRatioDropped]}
imagePullSecrets: [{name: registry}]
podLabels: {team: api}
podAnnotations: {team: api}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: edge, operator: Exists}]
extraEnv: [{name: TAGCACHE_LOG__LEVEL, value: debug}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /etc/tagcache/ca, readOnly: true}]
