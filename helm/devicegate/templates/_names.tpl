{{/* Templates for one component take (list $ component). */}}

{{/* Short enough for the longest suffix, and for a StatefulSet's revision label. */}}
{{- define "devicegate.name" -}}
{{- $name := contains "devicegate" .Release.Name | ternary .Release.Name (printf "%s-devicegate" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 44 -}}
{{- $name = printf "%s-%s" (trunc 37 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "devicegate.nameOf" -}}
{{ include "devicegate.name" (first .) }}-{{ last . }}
{{- end -}}

{{- define "devicegate.selector" -}}
app.kubernetes.io/name: devicegate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "devicegate.labels" -}}
{{- $root := first . -}}
{{ include "devicegate.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{/* Takes (list $ component suffix), or no suffix for the component's own name. Labels come last, to be added to. */}}
{{- define "devicegate.metadata" -}}
name: {{ include "devicegate.name" (first .) }}-{{ rest . | join "-" }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "devicegate.labels" (slice . 0 2) | nindent 2 }}
{{- end -}}

{{- define "devicegate.port" -}}
{{ get (dict "edge" 8080 "authz" 50051 "broker" 50052 "metrics" 9090 "valkey" 6379 "phones" 4723 "mobilerun" 8081) . }}
{{- end -}}

{{- define "devicegate.address" -}}
{{ include "devicegate.nameOf" . }}:{{ include "devicegate.port" (last .) }}
{{- end -}}

{{- define "devicegate.dnsNames" -}}
{{- $name := include "devicegate.nameOf" . -}}
{{- $long := printf "%s.%s" $name (first .).Release.Namespace -}}
{{ list $name $long (printf "%s.svc" $long) (printf "%s.svc.cluster.local" $long) | toJson }}
{{- end -}}

{{- define "devicegate.certificateHolders" -}}
{{ list "edge" "authz" "broker" (empty .Values.store.url | ternary "valkey" "") | compact | toJson }}
{{- end -}}

{{- define "devicegate.credentials" -}}
{{ .Values.credentials.existingSecret | default (include "devicegate.nameOf" (list . "credentials")) }}
{{- end -}}

{{/* A network policy peer. */}}
{{- define "devicegate.peer" -}}
{{ dict "podSelector" (dict "matchLabels" (include "devicegate.selector" . | fromYaml)) | toJson }}
{{- end -}}
