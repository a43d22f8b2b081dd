{{/* Short enough to take the "-admin" suffix within a Service name's 63 characters. */}}
{{- define "tagcache.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{- define "tagcache.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tagcache.labels" -}}
{{ include "tagcache.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "tagcache.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* Non-empty when the replicas share a store. */}}
{{- define "tagcache.hasRedis" -}}
{{- if or .Values.redis.urlSecret.name (dig "redis" "url" "" .Values.config) }}true{{ end -}}
{{- end }}

{{/* Non-empty when there can be more than one replica. */}}
{{- define "tagcache.isFleet" -}}
{{- if or .Values.autoscaling.enabled (gt (int .Values.replicaCount) 1) }}true{{ end -}}
{{- end }}

{{/* The settings as TOML. Helm reads every number as a float, which an integer setting would refuse. */}}
{{- define "tagcache.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- range $section := $config -}}
  {{- if kindIs "map" $section -}}
    {{- range $key, $value := $section -}}
      {{- if and (kindIs "float64" $value) (eq (floor $value) (float64 $value)) -}}
        {{- $_ := set $section $key (int64 $value) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toToml $config -}}
{{- end }}

{{/* Changes whenever the pods must be replaced to apply `config`. */}}
{{- define "tagcache.configChecksum" -}}
{{- $config := .Values.config -}}
{{- if .Values.reloadInPlace -}}
  {{- $config = list (pick $config "proxy" "redis" "postgres" "log" "invalidation") (pick ($config.cache | default dict) "memory" "max_ttl" "max_body" "max_variants") -}}
{{- end -}}
{{- toJson $config | sha256sum -}}
{{- end }}

{{- define "tagcache.validate" -}}
{{- $config := .Values.config -}}
{{- $_ := required "image.repository is required: build the Dockerfile and push it to your registry" .Values.image.repository -}}
{{- $_ = required "config.upstream.url is required: the API to cache" (dig "upstream" "url" "" $config) -}}
{{- $_ = required "admin.tokenSecret.name is required: a Secret that holds the admin token" .Values.admin.tokenSecret.name -}}

{{- if and (include "tagcache.isFleet" .) (not (include "tagcache.hasRedis" .)) -}}
  {{- fail "more than one replica needs Redis, or an invalidation would reach only one of them: set redis.urlSecret.name or config.redis.url" -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) -}}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- if and .Values.prometheusRule.enabled (not .Values.serviceMonitor.enabled) -}}
  {{- fail "prometheusRule needs serviceMonitor.enabled: the alerts select the job that it creates" -}}
{{- end -}}

{{- $owned := dict
  "proxy.listen" "bindAddress"
  "proxy.drain_delay" "drainDelaySeconds"
  "proxy.shutdown_timeout" "shutdownTimeoutSeconds"
  "admin.listen" "bindAddress"
  "admin.token" "admin.tokenSecret"
  "admin.token_file" "admin.tokenSecret" -}}
{{- range $setting, $value := $owned -}}
  {{- $path := splitList "." $setting -}}
  {{- if hasKey (get $config (first $path) | default dict) (last $path) -}}
    {{- fail (printf "config.%s is set by the chart: use %s" $setting $value) -}}
  {{- end -}}
{{- end -}}
{{- range $section := list "redis" "postgres" -}}
  {{- if regexMatch "://[^/@\"]*:[^@\"]+@|pass(word)? *=" (get $config $section | toJson) -}}
    {{- fail (printf "config.%s holds a password, which would end up in a ConfigMap: use %s.urlSecret or extraEnv" $section $section) -}}
  {{- end -}}
{{- end -}}
{{- end }}
