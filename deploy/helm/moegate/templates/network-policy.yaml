{{- if .Values.networkPolicy.enabled }}
{{- $ours := list (dict "podSelector" (dict "matchLabels" (include "moegate.labels" (list . "") | fromYaml))) }}
{{- $callers := dict "router" (concat $ours (.Values.networkPolicy.callers | default list)) "expert" $ours }}
{{- range $component, $peers := $callers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "moegate.name" $ }}-{{ $component }}
spec:
  podSelector:
    matchLabels: {{- include "moegate.labels" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: 7070}], from: {{ toJson $peers }}}
    {{- /* A rule with no peers would admit everybody. */}}
    {{- with $.Values.networkPolicy.scrapers }}
    - {ports: [{port: 7071}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- if .Values.serve.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "moegate.name" . }}-serve
spec:
  podSelector:
    matchLabels: {{- include "moegate.labels" (list . "serve") | nindent 6 }}
  policyTypes: [Ingress]
  {{- with concat (.Values.networkPolicy.serveCallers | default list) (.Values.networkPolicy.scrapers | default list) }}
  ingress:
    - {ports: [{port: 8000}], from: {{ toJson . }}}
  {{- end }}
{{- end }}
{{- end }}
