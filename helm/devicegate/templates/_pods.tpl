{{- define "devicegate.pod" -}}
serviceAccountName: {{ include "devicegate.name" . }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.pods.ids }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.pods.nodeSelector }}
tolerations: {{ toJson .Values.pods.tolerations }}
priorityClassName: {{ quote .Values.pods.priorityClassName }}
{{- end -}}

{{- define "devicegate.confined" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "devicegate.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "devicegate.confined" . }}
{{- end -}}

{{/* Takes (list variable secret key). */}}
{{- define "devicegate.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}}
{{- end -}}

{{/* Each service gets only the secrets that it needs. */}}
{{- define "devicegate.env" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- $credentials := include "devicegate.credentials" $root -}}
- {name: DEVICEGATE_CONFIG, value: /etc/devicegate/settings/settings.json}
{{ include "devicegate.secretVariable" (list "DEVICEGATE_EDGE_TOKEN" $credentials "edge-token") }}
{{- if ne $component "edge" }}
{{ include "devicegate.secretVariable" (list "DEVICEGATE_BROKER_TOKEN" $credentials "broker-token") }}
{{- if not $values.store.url }}
{{ include "devicegate.secretVariable" (list "DEVICEGATE_STORE_PASSWORD" $credentials "store-password") }}
{{- else if $values.store.passwordSecret }}
{{- $secret := $values.store.passwordSecret }}
{{ include "devicegate.secretVariable" (list "DEVICEGATE_STORE_PASSWORD" $secret.name $secret.key) }}
{{- end }}
{{- end }}
{{- if and (eq $component "broker") $values.sandbox.enabled }}
{{ include "devicegate.sandboxKey" $root }}
{{- end }}
{{- with $values.tracing.endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- range concat $values.env (get $values $component).env }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "devicegate.sandboxKey" -}}
{{- $keys := include "devicegate.nameOf" (list . "keys") -}}
{{ include "devicegate.secretVariable" (list "DEVICEGATE_SANDBOX_KEY" $keys "sandbox-mobilerun") }}
{{- end -}}

{{- define "devicegate.tlsVolume" -}}
{{- $tls := (first .).Values.tls -}}
- name: tls
  secret:
    secretName: {{ $tls.existingSecret | default (printf "%s-tls" (include "devicegate.nameOf" .)) | quote }}
{{- end -}}

{{- define "devicegate.volumes" -}}
{{- $root := first . -}}
- name: settings
  secret: {secretName: {{ include "devicegate.name" $root }}-settings}
{{- if ne $root.Values.tls.source "mesh" }}
{{ include "devicegate.tlsVolume" . }}
{{- end }}
{{- range (get $root.Values (last .)).volumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{/* No subPath, or changed settings and renewed certificates would not reach a running pod. */}}
{{- define "devicegate.volumeMounts" -}}
{{- $root := first . -}}
- {name: settings, mountPath: /etc/devicegate/settings, readOnly: true}
{{- if ne $root.Values.tls.source "mesh" }}
- {name: tls, mountPath: /etc/devicegate/tls, readOnly: true}
{{- end }}
{{- range (get $root.Values (last .)).volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}
