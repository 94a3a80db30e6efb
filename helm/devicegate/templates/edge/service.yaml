apiVersion: v1
kind: Service
metadata:
  {{- include "devicegate.metadata" (list . "edge") | nindent 2 }}
  annotations: {{ toJson .Values.edge.service.annotations }}
spec:
  type: {{ .Values.edge.service.type }}
  selector:
    {{- include "devicegate.selector" (list . "edge") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.edge.service.port }}, targetPort: http, appProtocol: http}
