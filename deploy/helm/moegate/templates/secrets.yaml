{{- /* An upgrade keeps what it finds in the cluster. */}}
{{- $name := include "moegate.name" . }}
{{- $tls := .Values.tls }}
{{- if and $tls.enabled (not $tls.existingSecret) }}
{{- $domain := include "moegate.domain" . }}
{{- $names := (list $name (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s.svc" $name .Release.Namespace)
      (printf "*.%s" $domain) (printf "*.%s-routers.%s" $name $domain) "localhost") }}
{{- if .Values.serve.enabled }}{{ $names = concat $names (include "moegate.serveNames" . | fromJsonArray) }}{{ end }}
{{- $addresses := list "127.0.0.1" }}
{{- range $tls.extraNames }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- $oldCa := (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name)).data }}
{{- $ca := "" }}
{{- if $oldCa }}{{ $ca = buildCustomCert (get $oldCa "tls.crt") (get $oldCa "tls.key") }}
{{- else }}{{ $ca = genCA "moegate" 3650 }}{{ end }}
{{- $cert := genSignedCert $name $addresses $names 3650 $ca }}
---
# No pod mounts it. It signs a new certificate at each upgrade, which pods take up as they run.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-ca
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tls
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}
{{- end }}
{{- if and $tls.enabled (not $tls.existingTokenSecret) }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (printf "%s-tokens" $name)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tokens
data:
  {{- range list "token" "expert-token" "admin-token" "api-key" }}
  {{ . }}: {{ get $old . | default (randAlphaNum 43 | b64enc) }}
  {{- end }}
{{- end }}
