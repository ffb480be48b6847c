{{/* The start of every name. It leaves room for a group, a shard and a pod's own suffix. */}}
{{- define "moegate.name" -}}
{{- $name := contains "moegate" .Release.Name | ternary .Release.Name (printf "%s-moegate" .Release.Name) -}}
{{- if gt (len $name) 36 }}{{ fail "the release's name may have at most 28 characters" }}{{ end -}}
{{ $name }}
{{- end }}

{{- define "moegate.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The names by which the cluster's pods reach the front end, as JSON. */}}
{{- define "moegate.serveNames" -}}
{{- $name := printf "%s-serve" (include "moegate.name" .) }}
{{- $inNamespace := printf "%s.%s" $name .Release.Namespace }}
{{- toJson (list $name $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.%s" $name (include "moegate.domain" .))) }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "moegate.labels" -}}
app.kubernetes.io/name: moegate
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
{{- with index . 1 }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* A headless service. Takes (list $ name selector). */}}
{{- define "moegate.headless" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ index . 1 }}
  labels: {{- index . 2 | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- index . 2 | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, appProtocol: grpc}
    - {name: metrics, port: 7071}
{{- end }}

{{/* One pod at a time may be evicted: replicas stay served, and a lone pod never blocks a drain. Takes (list name selector). */}}
{{- define "moegate.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ index . 0 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- index . 1 | nindent 6 }}
{{- end }}

{{- define "moegate.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* Variables from a map of flags. Kubernetes would expand a lone $(NAME). */}}
{{- define "moegate.env" -}}
{{- range $flag, $value := . }}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
- {name: {{ printf "MOEGATE_%s" ($flag | upper | replace "-" "_") | quote }}, value: {{ $text | replace "$" "$$" | quote }}}
{{- end }}
{{- end }}

{{/* Any tag can be pushed again, and a digest cannot. Takes an image's name. */}}
{{- define "moegate.pullPolicy" -}}
{{ contains "@" . | ternary "IfNotPresent" "Always" }}
{{- end }}

{{/* A container's resources without its devices, as JSON. */}}
{{- define "moegate.hostResources" -}}
{{- $result := dict }}
{{- range $kind, $amounts := pick . "requests" "limits" }}
{{- with $amounts }}{{ $_ := set $result $kind (pick . "cpu" "memory" "ephemeral-storage") }}{{ end }}
{{- end }}
{{- toJson $result }}
{{- end }}
