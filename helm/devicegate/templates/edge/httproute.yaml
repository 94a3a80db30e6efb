{{- if .Values.httpRoute.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "devicegate.metadata" (list . "edge") | nindent 2 }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: [{{ quote .Values.httpRoute.host }}]
  rules:
    - backendRefs:
        - {name: {{ include "devicegate.nameOf" (list . "edge") }}, port: {{ .Values.edge.service.port }}}
      timeouts: {request: {{ .Values.httpRoute.timeout }}}
{{- end }}
