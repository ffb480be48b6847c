{{- if .Values.balancer.enabled }}
{{- if not .Values.tls.enabled }}{{ fail "the balancer needs tls.enabled, for its admin token" }}{{ end }}
{{- $name := include "moegate.name" . }}
{{- $labels := include "moegate.labels" (list . "balancer") }}
{{- $routers := list }}
{{- range until (int .Values.router.replicas) }}
{{- $routers = append $routers (printf "%s-router-%d.%s-routers.%s:7070" $name . $name (include "moegate.domain" $)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-balancer
spec:
  replicas: 1
  # Two at once would undo each other's work.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    {{- include "moegate.pod" (dict "root" . "labels" $labels "command" "balance" "own" .Values.balancer
          "settings" (dict "router" (join "," $routers))
          "tokens" (dict "token-file" "token" "admin-token-file" "admin-token")) | nindent 4 }}
{{- end }}
