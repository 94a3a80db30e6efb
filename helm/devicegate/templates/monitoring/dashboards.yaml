{{- if .Values.monitoring.dashboards }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "devicegate.metadata" (list . "dashboards") | nindent 2 }}
    {{- with .Values.monitoring.dashboardLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{- /* The sidecar writes every chart's files into one folder. */}}
  {{- range $path, $content := .Files.Glob "dashboards/*.json" }}
  devicegate-{{ base $path }}: {{ toString $content | toJson }}
  {{- end }}
{{- end }}
