{{- if .Values.sandbox.enabled }}
{{- $it := list . "sandbox" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "devicegate.metadata" $it | nindent 2 }}
spec:
  # The simulators keep their state in memory, so two must never serve at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "devicegate.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "devicegate.labels" $it | nindent 8 }}
      annotations: {{ toJson .Values.pods.annotations }}
    spec:
      {{- include "devicegate.pod" . | nindent 6 }}
      containers:
        - name: sandbox
          {{- include "devicegate.container" . | nindent 10 }}
          command: [python, -m, devicegate_cli.sandbox.serve]
          args:
            - {{ print "--host=" .Values.listenHost | quote }}
            - --phones-port={{ include "devicegate.port" "phones" }}
            - --mobilerun-port={{ include "devicegate.port" "mobilerun" }}
          env:
            {{- include "devicegate.sandboxKey" . | nindent 12 }}
          ports:
            {{- range list "phones" "mobilerun" }}
            - {name: {{ . }}, containerPort: {{ include "devicegate.port" . }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /status, port: phones}
            periodSeconds: 3
          resources: {{ toJson .Values.sandbox.resources }}
{{- end }}
