{{/* The settings that the chart owns. They are also the only ones that need a restart. */}}
{{- define "devicegate.wiring" -}}
{{- $mesh := eq .Values.tls.source "mesh" -}}
{{- $valkey := include "devicegate.address" (list . "valkey") -}}
{{- if .Values.store.url -}}
store: {{ quote .Values.store.url }}
{{- else if $mesh -}}
store: redis://{{ $valkey }}/0
{{- else -}}
store: rediss://{{ $valkey }}/0?ssl_ca_certs=/etc/devicegate/tls/ca.crt
{{- end }}
grpc:
  authz: {{ include "devicegate.address" (list . "authz") }}
  broker: {{ include "devicegate.address" (list . "broker") }}
  {{- if $mesh }}
  mesh: true
  {{- else }}
  tls:
    certFile: /etc/devicegate/tls/tls.crt
    keyFile: /etc/devicegate/tls/tls.key
    caFile: /etc/devicegate/tls/ca.crt
    requireClientCert: {{ .Values.tls.mutual }}
  {{- end }}
{{- end -}}

{{- define "devicegate.publicUrl" -}}
{{- if .Values.settings.publicUrl -}}
{{ .Values.settings.publicUrl | trimSuffix "/" }}
{{- else if .Values.ingress.enabled -}}
https://{{ .Values.ingress.host }}
{{- else if .Values.httpRoute.enabled -}}
https://{{ .Values.httpRoute.host }}
{{- end -}}
{{- end -}}

{{/* Takes (list $ keys), with the generated keys by name. Only their hashes go in. */}}
{{- define "devicegate.settings" -}}
{{- $root := first . -}}
{{- $settings := merge (include "devicegate.wiring" $root | fromYaml) (deepCopy $root.Values.settings) -}}
{{- with include "devicegate.publicUrl" $root -}}
{{- $_ := set $settings "publicUrl" . -}}
{{- end -}}
{{- $auth := $settings.auth | default dict -}}
{{- $records := $auth.apiKeys | default list -}}
{{- $rights := dict
  "operator" (dict "kind" "user" "roles" (list "operator"))
  "sandbox" (dict "tenant" "sandbox" "scopes" (list "appium:use" "assistant:use")) -}}
{{- range $name, $key := pick (last .) "operator" "sandbox" -}}
{{- $id := printf "helm-%s" $name -}}
{{- $hash := trimPrefix (printf "ak_%s_" $id) $key | sha256sum -}}
{{- $records = append $records (merge (dict "id" $id "subject" $id "hash" $hash) (get $rights $name)) -}}
{{- end -}}
{{- $_ := set $settings "auth" (set $auth "apiKeys" $records) -}}
{{- if $root.Values.sandbox.enabled -}}
{{- $sandbox := include "devicegate.sandboxSettings" $root | fromYaml -}}
{{- $_ := set $settings "workers" (concat ($settings.workers | default list) $sandbox.workers) -}}
{{- $_ := set $settings "tenants" (merge ($settings.tenants | default dict) $sandbox.tenants) -}}
{{- $_ := set $settings "mobilerun" $sandbox.mobilerun -}}
{{- end -}}
{{ toPrettyJson $settings }}
{{- end -}}
