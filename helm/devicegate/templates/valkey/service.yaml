{{- if not .Values.store.url }}
apiVersion: v1
kind: Service
metadata:
  {{- include "devicegate.metadata" (list . "valkey") | nindent 2 }}
spec:
  # Not headless: the address then outlives the pod, and no DNS cache delays the recovery.
  selector:
    {{- include "devicegate.selector" (list . "valkey") | nindent 4 }}
  ports:
    - {name: valkey, port: {{ include "devicegate.port" "valkey" }}, targetPort: valkey, appProtocol: tcp}
{{- end }}
