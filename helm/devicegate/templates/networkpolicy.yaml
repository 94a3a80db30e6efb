{{- /* The bundled Valkey and the sandbox take calls from a few pods, and make none. */ -}}
{{- $callers := dict }}
{{- if not .Values.store.url }}
{{- $_ := set $callers "valkey" (list "authz" "broker" "test") }}
{{- end }}
{{- if .Values.sandbox.enabled }}
{{- $_ := set $callers "sandbox" (list "broker" "test") }}
{{- end }}
{{- range $name, $peers := .Values.networkPolicy.enabled | ternary $callers dict }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "devicegate.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "devicegate.selector" (list $ $name) | nindent 6 }}
  {{- /* A sidecar must reach its control plane. */}}
  policyTypes: {{ eq $.Values.tls.source "mesh" | ternary "[Ingress]" "[Ingress, Egress]" }}
  ingress:
    - from:
        {{- range $peers }}
        - {{ include "devicegate.peer" (list $ .) }}
        {{- end }}
{{- end }}
