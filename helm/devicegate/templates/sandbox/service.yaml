{{- if .Values.sandbox.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "devicegate.metadata" (list . "sandbox") | nindent 2 }}
spec:
  selector:
    {{- include "devicegate.selector" (list . "sandbox") | nindent 4 }}
  ports:
    {{- range list "phones" "mobilerun" }}
    - {name: {{ . }}, port: {{ include "devicegate.port" . }}, targetPort: {{ . }}, appProtocol: http}
    {{- end }}
{{- end }}
