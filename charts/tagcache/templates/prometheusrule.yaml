{{- if .Values.prometheusRule.enabled }}
{{- /* The Operator names a job after its Service. Selecting it keeps each release's alerts to itself. */}}
{{- $selector := printf `job="%s-admin", namespace="%s"` (include "tagcache.fullname" .) .Release.Namespace }}
{{- $group := (.Files.Get "files/alerts.yml" | replace `job="tagcache"` $selector | fromYaml).groups | first }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tagcache.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $.Values.prometheusRule.disabled) }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}
