{{- if eq .Values.tls.source "generated" }}
{{- $holders := include "devicegate.certificateHolders" . | fromJsonArray }}
{{- $kept := dict }}
{{- range $holders }}
{{- with (lookup "v1" "Secret" $.Release.Namespace (include "devicegate.nameOf" (list $ (print . "-tls")))) }}
{{- $_ := set $kept .metadata.name .data }}
{{- end }}
{{- end }}
{{- /* The authority's key is not kept, so one missing certificate means a new set. */}}
{{- $authority := "" }}
{{- if ne (len $kept) (len $holders) }}
{{- $authority = genCA (include "devicegate.nameOf" (list . "ca")) 3650 }}
{{- end }}
{{- range $holders }}
{{- $name := include "devicegate.nameOf" (list $ .) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "devicegate.metadata" (list $ . "tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- if $authority }}
  {{- $signed := genSignedCert $name nil (include "devicegate.dnsNames" (list $ .) | fromJsonArray) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
  {{- else }}
  {{- get $kept (print $name "-tls") | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
