{{- /* Headless, because callers balance over every address of the name themselves. */ -}}
{{- range list "authz" "broker" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "devicegate.metadata" (list $ .) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "devicegate.selector" (list $ .) | nindent 4 }}
  ports:
    - name: rpc
      port: {{ include "devicegate.port" . }}
      targetPort: grpc
      appProtocol: {{ eq $.Values.tls.source "mesh" | ternary "grpc" "tls" }}
{{- end }}
