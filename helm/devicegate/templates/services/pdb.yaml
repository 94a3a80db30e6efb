{{- range $name, $service := pick .Values "edge" "authz" "broker" }}
{{- $it := list $ $name }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "devicegate.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "devicegate.selector" $it | nindent 6 }}
{{- end }}
