{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $callers := dict "authz" (list "edge" "broker") "broker" (list "edge") }}
{{- $called := dict "edge" (list "authz" "broker") "authz" (list "valkey") "broker" (list "authz" "valkey" "sandbox") }}
{{- range $name, $service := pick .Values "edge" "authz" "broker" }}
{{- $it := list $ $name }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "devicegate.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "devicegate.selector" $it | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ include "devicegate.port" $name }}}]
      {{- if ne $name "edge" }}
      from:
        {{- range get $callers $name }}
        - {{ include "devicegate.peer" (list $ .) }}
        {{- end }}
        {{- range eq $name "authz" | ternary $policy.authzFrom list }}
        - {{ toJson . }}
        {{- end }}
      {{- else if $policy.edgeFrom }}
      from: {{ include "devicegate.peer" (list $ "test") | fromJson | append $policy.edgeFrom | toJson }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: {{ include "devicegate.port" "metrics" }}}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        {{- range get $called $name }}
        - {{ include "devicegate.peer" (list $ .) }}
        {{- end }}
    {{- with $.Values.tracing.endpoint }}
    {{- $port := regexFind ":[0-9]+$" (urlParse .).host | trimPrefix ":" }}
    - ports: [{port: {{ $port | default (hasPrefix "https" . | ternary 443 80) }}}]
    {{- end }}
    {{- range $service.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
