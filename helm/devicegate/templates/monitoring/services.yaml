{{- /* Apart from the edge's Service, which may be public. */ -}}
{{- range list "edge" "authz" "broker" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "devicegate.metadata" (list $ . "metrics") | nindent 2 }}
    devicegate/job: {{ include "devicegate.nameOf" (list $ .) }}
spec:
  clusterIP: None
  selector:
    {{- include "devicegate.selector" (list $ .) | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "devicegate.port" "metrics" }}, targetPort: metrics, appProtocol: http}
{{- end }}
