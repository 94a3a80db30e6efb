{{- if eq .Values.tls.source "certManager" }}
{{- range include "devicegate.certificateHolders" . | fromJsonArray }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "devicegate.metadata" (list $ .) | nindent 2 }}
spec:
  secretName: {{ include "devicegate.nameOf" (list $ .) }}-tls
  commonName: {{ include "devicegate.nameOf" (list $ .) }}
  dnsNames: {{ include "devicegate.dnsNames" (list $ .) }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $.Values.tls.issuerRef }}
{{- end }}
{{- end }}
