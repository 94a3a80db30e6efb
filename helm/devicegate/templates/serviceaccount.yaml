apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "devicegate.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "devicegate.labels" (list . "account") | nindent 4 }}
automountServiceAccountToken: false
