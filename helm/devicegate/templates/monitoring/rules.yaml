{{- if .Values.monitoring.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "devicegate.metadata" (list . "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $rules := .Files.Get "alerts/rules.yaml" | fromYaml }}
  {{- range $rules.groups }}
  {{- range .rules }}
  {{- if (.annotations).runbook_url }}
  {{- $_ := replace "RUNBOOK" $.Values.monitoring.runbookUrl .annotations.runbook_url | set .annotations "runbook_url" }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}
