{{- include "tagcache.validate" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tagcache.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    {{- if include "tagcache.hasRedis" . }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 0
    {{- else }}
    # Two pods with embedded stores would miss each other's invalidations.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "tagcache.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tagcache.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "tagcache.configChecksum" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.shutdownTimeoutSeconds 5 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tagcache.selectorLabels" . | nindent 14 }}
        {{- end }}
      containers:
        - name: tagcache
          image: {{ include "tagcache.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/tagcache/config/tagcache.toml]
          env:
            - name: TAGCACHE_PROXY__LISTEN
              value: "{{ .Values.bindAddress }}:8080"
            - name: TAGCACHE_PROXY__DRAIN_DELAY
              value: {{ .Values.drainDelaySeconds }}s
            - name: TAGCACHE_PROXY__SHUTDOWN_TIMEOUT
              value: {{ .Values.shutdownTimeoutSeconds }}s
            - name: TAGCACHE_ADMIN__LISTEN
              value: "{{ .Values.bindAddress }}:8081"
            - name: TAGCACHE_REPLICA__NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: TAGCACHE_REPLICA__ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: TAGCACHE_ADMIN__TOKEN_FILE
              value: /etc/tagcache/secrets/admin-token
            {{- if .Values.proxy.tlsSecret.name }}
            - name: TAGCACHE_PROXY__TLS_CERT_FILE
              value: /etc/tagcache/secrets/tls.crt
            - name: TAGCACHE_PROXY__TLS_KEY_FILE
              value: /etc/tagcache/secrets/tls.key
            {{- end }}
            {{- if .Values.redis.passwordSecret.name }}
            - name: TAGCACHE_REDIS__PASSWORD_FILE
              value: /etc/tagcache/secrets/redis-password
            {{- end }}
            {{- range $name, $secret := dict "REDIS" .Values.redis.urlSecret "POSTGRES" .Values.postgres.urlSecret }}
            {{- if $secret.name }}
            - name: TAGCACHE_{{ $name }}__URL
              valueFrom:
                secretKeyRef:
                  {{- toYaml $secret | nindent 18 }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: proxy
              containerPort: 8080
            - name: admin
              containerPort: 8081
          {{- range $key := list "livenessProbe" "readinessProbe" "resources" "securityContext" }}
          {{- with get $.Values $key }}
          {{- dict $key . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          # Whole directories, since a file mounted by subPath never sees an update.
          volumeMounts:
            - name: config
              mountPath: /etc/tagcache/config
              readOnly: true
            - name: secrets
              mountPath: /etc/tagcache/secrets
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "tagcache.fullname" . }}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ .Values.admin.tokenSecret.name | quote }}
                  items:
                    - {key: {{ .Values.admin.tokenSecret.key | quote }}, path: admin-token}
              {{- with .Values.proxy.tlsSecret.name }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              {{- end }}
              {{- with .Values.redis.passwordSecret.name }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: {{ $.Values.redis.passwordSecret.key | quote }}, path: redis-password}
              {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
