apiVersion: v1
kind: Service
metadata:
  name: {{ include "tagcache.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
    app.kubernetes.io/component: proxy
  {{- with .Values.proxy.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.proxy.service.type }}
  selector:
    {{- include "tagcache.selectorLabels" . | nindent 4 }}
  ports:
    - name: {{ if .Values.proxy.tlsSecret.name }}https{{ else }}http{{ end }}
      port: {{ .Values.proxy.service.port }}
      targetPort: proxy
---
# Separate, so that exposing the proxy never exposes the admin API.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tagcache.fullname" . }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
  {{- with .Values.admin.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: ClusterIP
  selector:
    {{- include "tagcache.selectorLabels" . | nindent 4 }}
  ports:
    - name: http-admin
      port: {{ .Values.admin.service.port }}
      targetPort: admin
