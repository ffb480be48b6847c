{{- $name := include "moegate.name" . }}
{{- range $groupName, $group := .Values.groups }}
{{- $groupLabels := printf "%s\nmoegate/group: %q" (include "moegate.labels" (list $ "expert")) $groupName }}
{{- $shards := $group.shards }}
{{- if not (kindIs "slice" $shards) }}
{{- $shards = list }}
{{- range until (int $group.shards) }}{{ $shards = append $shards (printf "%d/%d" . (int $group.shards)) }}{{ end }}
{{- end }}
---
{{ include "moegate.headless" (list $ (printf "%s-experts-%s" $name $groupName) $groupLabels) }}
{{- range $index, $shard := $shards }}
{{- $labels := printf "%s\nmoegate/shard: \"%d\"" $groupLabels $index }}
{{- $shardName := printf "%s-%s-%d" $name $groupName $index }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $shardName }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $group.replicas }}
  # Loading may be slow.
  progressDeadlineSeconds: 3600
  strategy:
    # A lone CPU pod is replaced before it goes. The rest make room first, since no GPU may be spare.
    rollingUpdate: {{ and (eq (int $group.replicas) 1) (eq $group.device "cpu") | ternary "{maxSurge: 1, maxUnavailable: 0}" "{maxSurge: 0, maxUnavailable: 1}" }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    {{- include "moegate.pod" (dict "root" $ "labels" $labels "command" "expert" "own" $group
          "settings" (dict "shard" $shard "device" $group.device)
          "tokens" (dict "token-file" "expert-token" "admin-token-file" "admin-token")) | nindent 4 }}
---
{{ include "moegate.budget" (list $shardName $labels) }}
{{- end }}
{{- end }}
