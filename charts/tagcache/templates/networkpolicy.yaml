{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tagcache.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tagcache.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tagcache.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: proxy
      {{- with .Values.networkPolicy.proxyFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: admin
      from:
        {{- .Values.networkPolicy.adminFrom | default (list (dict "podSelector" dict)) | toYaml | nindent 8 }}
    # A replica that has lost Redis hands its invalidations to another.
    - ports:
        - port: admin
      from:
        - podSelector:
            matchLabels:
              {{- include "tagcache.selectorLabels" . | nindent 14 }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports:
        - port: admin
      to:
        - podSelector:
            matchLabels:
              {{- include "tagcache.selectorLabels" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
