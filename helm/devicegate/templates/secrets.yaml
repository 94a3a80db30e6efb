{{- /* One file, because the settings need the hashes of the keys that are made here. */ -}}
{{- $wanted := dict "credentials" dict "keys" dict }}
{{- if not .Values.credentials.existingSecret }}
{{- $_ := set $wanted "credentials" (dict "edge-token" "" "broker-token" "" "store-password" "") }}
{{- end }}
{{- if .Values.operatorKey.enabled }}
{{- $_ := set $wanted.keys "operator" "ak_helm-operator_" }}
{{- end }}
{{- if .Values.sandbox.enabled }}
{{- $_ := merge $wanted.keys (dict "sandbox" "ak_helm-sandbox_" "sandbox-mobilerun" "sandbox_") }}
{{- end }}
{{- $made := dict "credentials" dict "keys" dict }}
{{- range $name, $prefixes := $wanted }}
{{- if $prefixes }}
{{- $kept := (lookup "v1" "Secret" $.Release.Namespace (include "devicegate.nameOf" (list $ $name))).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "devicegate.metadata" (list $ $name) | nindent 2 }}
data:
  {{- range $entry, $prefix := $prefixes }}
  {{- $value := get $kept $entry | b64dec | default (print $prefix (randAlphaNum 40)) }}
  {{- $_ := set (get $made $name) $entry $value }}
  {{ $entry }}: {{ b64enc $value }}
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "devicegate.metadata" (list . "settings") | nindent 2 }}
data:
  settings.json: {{ include "devicegate.settings" (list . $made.keys) | b64enc }}
