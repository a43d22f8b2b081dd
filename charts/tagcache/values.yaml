# Required: image.repository, config.upstream.url and admin.tokenSecret.name.

image:
  # No image is published. Build the Dockerfile and push it to your registry.
  repository: ""
  # Defaults to the chart's appVersion. A digest takes precedence.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# More than one needs Redis.
replicaCount: 1

# The settings file, written as YAML. The chart sets the listeners, the drain and the secrets itself.
config:
  upstream:
    url: ""
  cache:
    memory: 256MiB
  log:
    format: json
  # routes:
  #   - path: /books/{id}
  #     tags: ["book:{id}"]

# false: any change to `config` replaces the pods, so a bad one fails the rollout.
# true: pods are replaced only for settings that need a restart, and reload the rest.
reloadInPlace: false

proxy:
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  # A kubernetes.io/tls Secret, to serve HTTPS. Renewals are picked up without a restart.
  tlsSecret:
    name: ""

admin:
  service:
    port: 8081
    annotations: {}
  # One token, or two on separate lines while one is rotated. Changes are picked up without a restart.
  tokenSecret:
    name: ""
    key: token

redis:
  # The whole URL. One without a password can go in config.redis.url instead.
  urlSecret:
    name: ""
    key: url
  # The password alone, for a URL that has none.
  passwordSecret:
    name: ""
    key: password

postgres:
  # The URL of the database whose invalidation outbox is drained.
  urlSecret:
    name: ""
    key: url

# "[::]" on an IPv6 or dual-stack cluster.
bindAddress: 0.0.0.0

# How long a stopping pod keeps accepting requests while load balancers forget it, and how long it
# then has to finish them. The pod's grace period is their sum and 5 seconds.
drainDelaySeconds: 5
shutdownTimeoutSeconds: 25

# For a config.cache.memory of 256MiB and 1,024 open transfers, by the formula under "Memory" in
# docs/deployment.md.
resources:
  requests:
    cpu: 250m
    memory: 640Mi
  limits:
    memory: 640Mi

livenessProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 10
  timeoutSeconds: 3
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 3

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Created when there can be more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs Redis.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
  behavior: {}

# Each list holds NetworkPolicy peers, except `egress`, which holds whole rules.
networkPolicy:
  enabled: false
  # Empty: anyone.
  proxyFrom: []
  # Empty: pods of this namespace. List Prometheus and whatever calls the webhook.
  adminFrom: []
  # Empty: unrestricted. Otherwise allow DNS, the origin, Redis and Postgres.
  egress: []

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabled: []

podAnnotations: {}
podLabels: {}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty: prefer to spread over nodes.
topologySpreadConstraints: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
