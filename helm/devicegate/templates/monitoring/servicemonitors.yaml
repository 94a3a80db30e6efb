{{- if .Values.monitoring.serviceMonitors }}
{{- range list "edge" "authz" "broker" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "devicegate.metadata" (list $ .) | nindent 2 }}
    {{- with $.Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: devicegate/job
  selector:
    matchLabels:
      devicegate/job: {{ include "devicegate.nameOf" (list $ .) }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
{{- end }}
