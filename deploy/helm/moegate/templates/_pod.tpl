{{/*
A pod's template. It takes a dict of:
  root, labels, command
  own       the values of the router, the group, the balancer or the front end
  settings  the flags that the chart decides
  tokens    by flag, the key of its token
*/}}
{{- define "moegate.pod" -}}
{{- $spec := include "moegate.podSpec" . | fromYaml }}
{{- with $spec.Error }}{{ fail . }}{{ end -}}
metadata:
  labels: {{- .labels | nindent 4 }}
spec: {{- mergeOverwrite $spec (.own.pod | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "moegate.podSpec" -}}
{{- $values := .root.Values }}
{{- $name := include "moegate.name" .root }}
{{- $serves := ne .command "balance" }}
{{- $frontEnd := eq .command "serve" }}
{{- $router := printf "%s.%s:7070" $name (include "moegate.domain" .root) }}
{{- $gpu := eq (.own.device | default "") "cuda" }}
{{- $tag := $frontEnd | ternary $values.image.serveTag ($gpu | ternary $values.image.cudaTag $values.image.cpuTag) }}
{{- $image := printf "%s:%s" $values.image.repository $tag }}
{{- /* A bare name, such as the default, is in no registry of the user's: it was loaded onto the nodes. */}}
{{- $pullPolicy := $values.image.pullPolicy | default (contains "/" $values.image.repository | ternary (include "moegate.pullPolicy" $image) "IfNotPresent") }}
{{- $resources := .own.resources | default (dict "requests" (dict "cpu" "1" "memory" "1Gi")) }}
{{- $folder := printf "/model/%s" $values.model.path | clean }}
{{- $download := $values.model.download }}
{{- $generates := and (not $download.id) (not $values.model.volume) }}
{{- $volume := deepCopy ($values.model.volume | default (dict "emptyDir" dict)) }}
{{- /* Otherwise the kubelet would give every file in it to the pod's group. */}}
{{- if and $volume.persistentVolumeClaim (not $download.id) }}{{ $_ := set $volume.persistentVolumeClaim "readOnly" true }}{{ end }}
{{- /* A service must outlast its own address in the routers' DNS answers, which may lack its successor's. */}}
{{- $pause := add 5 (eq .command "expert" | ternary $values.dnsCacheSeconds 0) }}
{{- /* The front end reads only the files for TLS and tokens from variables. Its other flags are arguments. */}}
{{- $settings := merge ($frontEnd | ternary dict (dict "log-format" $values.logFormat)) .settings }}
{{- if and $serves (not $frontEnd) }}
{{- $settings = merge $settings (dict "model" $folder "listen" (printf "%s:7070" $values.listenHost) "metrics" (printf "%s:7071" $values.listenHost)) }}
{{- end }}
{{- if not $values.tls.enabled }}
{{- if not $frontEnd }}{{ $_ := set $settings "insecure" true }}{{ end }}
{{- else }}
{{- $_ := set $settings "tls-ca" "/tls/ca.crt" }}
{{- if $serves }}{{ $settings = merge $settings (dict "tls-cert" "/tls/tls.crt" "tls-key" "/tls/tls.key") }}{{ end }}
{{- range $flag, $key := .tokens }}{{ $_ := set $settings $flag (printf "/tokens/%s" $key) }}{{ end }}
{{- end -}}
automountServiceAccountToken: false
enableServiceLinks: false
# The pause, and then a drain of up to 20 s.
terminationGracePeriodSeconds: {{ add $pause 30 }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- .labels | nindent 8 }}
{{- $fillsVolume := and $serves (or $generates $download.id) }}
{{- if or $fillsVolume $frontEnd }}
initContainers:
  {{- if $fillsVolume }}
  - name: model
    securityContext: {{ include "moegate.containerSecurity" . }}
    volumeMounts: [{name: model, mountPath: /model}, {name: scratch, mountPath: /tmp}]
    {{- /* A pod is charged the larger of this and its main container, so the same costs nothing and keeps its QoS class. */}}
    resources: {{ toJson ($values.model.resources | default (include "moegate.hostResources" $resources | fromJson)) }}
    {{- if $generates }}
    image: {{ $image | quote }}
    imagePullPolicy: {{ $pullPolicy }}
    args: [demo, --save, {{ $folder | quote }}]
    {{- else }}
    image: {{ $download.image | quote }}
    imagePullPolicy: {{ $download.pullPolicy | default (include "moegate.pullPolicy" $download.image) }}
    command: [python3, -c, {{ .root.Files.Get "files/fetch_model.py" | replace "$" "$$" | toJson }}]
    env:
      - {name: HOME, value: /tmp}
      - {name: ID, value: {{ $download.id | quote }}}
      - {name: REVISION, value: {{ $download.revision | quote }}}
      - {name: FOLDER, value: {{ $folder | quote }}}
    {{- with $download.envSecret }}
    envFrom: [{secretRef: {name: {{ quote . }}}}]
    {{- end }}
    {{- end }}
  {{- end }}
  {{- if $frontEnd }}
  # The front end exits if no router answers, and each such restart would lengthen the kubelet's back-off.
  - name: pool
    image: {{ $image | quote }}
    imagePullPolicy: {{ $pullPolicy }}
    securityContext: {{ include "moegate.containerSecurity" . }}
    resources: {{ include "moegate.hostResources" $resources }}
    args:
      - status
      - --router={{ $router }}
      - --wait=3600
      {{- if $values.tls.enabled }}
      - --tls-ca=/tls/ca.crt
      - --token-file=/tokens/token
      {{- end }}
    volumeMounts:
      - {name: scratch, mountPath: /tmp}
      {{- if $values.tls.enabled }}
      - {name: tls, mountPath: /tls, readOnly: true}
      - {name: tokens, mountPath: /tokens, readOnly: true}
      {{- end }}
  {{- end }}
{{- end }}
containers:
  - name: moegate
    image: {{ $image | quote }}
    imagePullPolicy: {{ $pullPolicy }}
    # As arguments, a misspelt setting is an error.
    args:
      - {{ .command }}
      {{- $flags := .own.settings | default dict }}
      {{- if $frontEnd }}
      {{- $flags = merge (deepCopy $flags) (dict "name" ($download.id | default .root.Release.Name)) }}
      - {{ $folder | quote }}
      - --router={{ $router }}
      - {{ printf "--listen=%s:8000" $values.listenHost | quote }}
      - --device={{ .own.device }}
      {{- if not $values.tls.enabled }}
      - --insecure
      {{- range include "moegate.serveNames" .root | fromJsonArray }}
      - --allow-host={{ . }}
      {{- end }}
      {{- end }}
      {{- end }}
      {{- range $flag, $given := $flags }}
      {{- range $value := and $frontEnd (kindIs "slice" $given) | ternary $given (list $given) }}
      - {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | replace "$" "$$" | quote }}
      {{- end }}
      {{- end }}
    {{- with $settings }}
    env: {{- include "moegate.env" . | trim | nindent 6 }}
    {{- end }}
    securityContext: {{ include "moegate.containerSecurity" . }}
    resources: {{ toJson ($gpu | ternary (merge (deepCopy $resources) (dict "limits" (dict "nvidia.com/gpu" 1))) $resources) }}
    {{- if $frontEnd }}
    ports: [{name: api, containerPort: 8000}]
    {{- $health := toJson (dict "path" "/health" "port" 8000 "scheme" ($values.tls.enabled | ternary "HTTPS" "HTTP")) }}
    startupProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 720}
    # /health fails while an expert is unserved, which a restart of this pod would not mend.
    livenessProbe: {tcpSocket: {port: 8000}, periodSeconds: 20, timeoutSeconds: 5}
    readinessProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 5}
    {{- else if $serves }}
    ports: [{name: grpc, containerPort: 7070}, {name: metrics, containerPort: 7071}]
    # Kubernetes' own gRPC probes do not speak TLS. A service is live while it loads, however long that takes.
    startupProbe: {exec: {command: [moegate, health, --live]}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 900}
    livenessProbe: {exec: {command: [moegate, health, --live]}, periodSeconds: 20, timeoutSeconds: 5}
    readinessProbe: {exec: {command: [moegate, health]}, periodSeconds: 5, timeoutSeconds: 5}
    {{- end }}
    {{- if $serves }}
    lifecycle: {preStop: {sleep: {seconds: {{ $pause }}}}}
    {{- end }}
    volumeMounts:
      {{- if $serves }}
      - {name: model, mountPath: /model, readOnly: true}
      {{- end }}
      {{- if $frontEnd }}
      - {name: scratch, mountPath: /tmp}
      {{- end }}
      {{- if $values.tls.enabled }}
      - {name: tls, mountPath: /tls, readOnly: true}
      - {name: tokens, mountPath: /tokens, readOnly: true}
      {{- end }}
volumes:
  {{- if $serves }}
  - {{ merge (dict "name" "model") $volume | toJson }}
  - {name: scratch, emptyDir: {}}
  {{- end }}
  {{- if $values.tls.enabled }}
  - name: tls
    secret:
      secretName: {{ $values.tls.existingSecret | default (printf "%s-tls" $name) | quote }}
      defaultMode: 0440
  - name: tokens
    secret:
      secretName: {{ $values.tls.existingTokenSecret | default (printf "%s-tokens" $name) | quote }}
      defaultMode: 0440
      items:
        {{- range .tokens }}
        - {key: {{ . }}, path: {{ . }}}
        {{- end }}
  {{- end }}
{{- end }}
