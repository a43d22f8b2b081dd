apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tagcache.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
data:
  tagcache.toml: |
    {{- include "tagcache.config" . | trim | nindent 4 }}
