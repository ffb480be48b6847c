{{- if .Values.serve.enabled }}
{{- if not (or .Values.model.volume .Values.model.download.id) }}
{{- fail "serve.enabled needs model.volume or model.download.id, because the demo model is no language model" }}
{{- end }}
{{- $name := printf "%s-serve" (include "moegate.name" .) }}
{{- $labels := include "moegate.labels" (list . "serve") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.serve.replicas }}
  # It waits for every expert, and then loads.
  progressDeadlineSeconds: 3600
  {{- if eq .Values.serve.device "cuda" }}
  # No GPU may be spare, so a pod makes room first.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    {{- include "moegate.pod" (dict "root" . "labels" $labels "command" "serve" "own" .Values.serve "settings" dict
          "tokens" (dict "token-file" "api-key" "router-token-file" "token")) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.serve.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports: [{name: api, port: 8000, appProtocol: {{ .Values.tls.enabled | ternary "https" "http" }}}]
---
{{ include "moegate.budget" (list $name $labels) }}
{{- end }}
