{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "moegate.name" . }}
{{- $pool := dict "targetLabel" "pool" "replacement" (printf "%s/%s" .Release.Namespace .Release.Name) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {{- include "moegate.labels" (list . "") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings: [{{ toJson $pool }}]
    {{- if .Values.serve.enabled }}
    - port: api
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings: [{{ toJson $pool }}]
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        # Prometheus connects to each pod's address, which no certificate names.
        serverName: {{ $name }}-serve.{{ include "moegate.domain" . }}
        ca: {secret: {name: {{ .Values.tls.existingSecret | default (printf "%s-tls" $name) | quote }}, key: ca.crt}}
      authorization:
        credentials: {name: {{ .Values.tls.existingTokenSecret | default (printf "%s-tokens" $name) | quote }}, key: api-key}
      {{- end }}
    {{- end }}
{{- end }}
