{{- if not .Values.store.url }}
{{- $it := list . "valkey" }}
{{- $tls := ne .Values.tls.source "mesh" }}
{{- $port := include "devicegate.port" "valkey" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "devicegate.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "devicegate.nameOf" $it }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "devicegate.selector" $it | nindent 6 }}
  template:
    metadata:
      # No version label, so that a new release of the gateway does not restart the store.
      labels:
        {{- include "devicegate.selector" $it | nindent 8 }}
      annotations: {{ merge (dict "devicegate/tls-source" .Values.tls.source) .Values.pods.annotations | toJson }}
    spec:
      {{- include "devicegate.pod" . | nindent 6 }}
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          {{- include "devicegate.confined" . | nindent 10 }}
          command: [valkey-server]
          args: [
            --bind, {{ quote .Values.listenHost }}, --requirepass, $(REDISCLI_AUTH),
            {{- if $tls }}
            --port, "0", --tls-port, {{ quote $port }}, --tls-auth-clients, "no", --tls-auto-reload-interval, "60",
            --tls-cert-file, /etc/devicegate/tls/tls.crt, --tls-key-file, /etc/devicegate/tls/tls.key,
            {{- end }}
            --dir, /data, --save, "", --appendonly, "yes", --appendfsync, always,
            --maxmemory, {{ quote .Values.valkey.maxMemory }}, --maxmemory-policy, noeviction]
          env:
            {{- $password := list "REDISCLI_AUTH" (include "devicegate.credentials" .) "store-password" }}
            {{- include "devicegate.secretVariable" $password | nindent 12 }}
          ports:
            - {name: valkey, containerPort: {{ $port }}}
          readinessProbe:
            exec:
              command: [valkey-cli, -e, -h, localhost, {{ if $tls }}--tls, --cacert, /etc/devicegate/tls/ca.crt, {{ end }}ping]
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.valkey.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
      {{- if $tls }}
            - {name: tls, mountPath: /etc/devicegate/tls, readOnly: true}
      volumes:
        {{- include "devicegate.tlsVolume" $it | nindent 8 }}
      {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.valkey.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.valkey.storage }}}
{{- end }}
