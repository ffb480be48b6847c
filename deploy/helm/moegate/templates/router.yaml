{{- $name := include "moegate.name" . }}
{{- $labels := include "moegate.labels" (list . "router") }}
{{- $experts := list }}
{{- range $group, $_ := .Values.groups }}
{{- $experts = append $experts (printf "%s-experts-%s.%s:7070" $name $group (include "moegate.domain" $)) }}
{{- end }}
# Routers keep no state. They are a StatefulSet only so that the balancer can name each one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-router
spec:
  serviceName: {{ $name }}-routers
  replicas: {{ .Values.router.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    {{- include "moegate.pod" (dict "root" . "labels" $labels "command" "router" "own" .Values.router
          "settings" (dict "experts" (join "," $experts))
          "tokens" (dict "token-file" "token" "expert-token-file" "expert-token")) | nindent 4 }}
---
{{ include "moegate.headless" (list . (printf "%s-routers" $name) $labels) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  type: {{ .Values.router.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports: [{name: grpc, port: 7070}]
---
{{ include "moegate.budget" (list (printf "%s-router" $name) $labels) }}
