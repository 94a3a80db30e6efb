apiVersion: v1
kind: Pod
metadata:
  {{- include "devicegate.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "devicegate.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: check
      {{- include "devicegate.container" . | nindent 6 }}
      command: [devicegate, check]
      env:
        {{- include "devicegate.env" (list . "broker") | nindent 8 }}
      resources: {{ toJson .Values.authz.resources }}
      volumeMounts:
        {{- include "devicegate.volumeMounts" (list . "broker") | nindent 8 }}
    {{- if .Values.operatorKey.enabled }}
    - name: call
      {{- include "devicegate.container" . | nindent 6 }}
      command: [devicegate, devices, list]
      env:
        - name: DEVICEGATE_URL
          value: http://{{ include "devicegate.nameOf" (list . "edge") }}:{{ .Values.edge.service.port }}
        {{- $key := list "DEVICEGATE_KEY" (include "devicegate.nameOf" (list . "keys")) "operator" }}
        {{- include "devicegate.secretVariable" $key | nindent 8 }}
      resources: {{ toJson .Values.authz.resources }}
    {{- end }}
  volumes:
    {{- include "devicegate.volumes" (list . "broker") | nindent 4 }}
