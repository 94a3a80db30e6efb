{{- range $name, $service := pick .Values "edge" "authz" "broker" }}
{{- $it := list $ $name }}
{{- $restartOn := print (include "devicegate.wiring" $) $.Values.tls.source }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "devicegate.metadata" $it | nindent 2 }}
spec:
  {{- if not $service.autoscaling.enabled }}
  replicas: {{ $service.replicas }}
  {{- end }}
  {{- /* Cluster DNS may cache for 30 s, and callers must know a new replica before an old one goes. */}}
  minReadySeconds: {{ eq $name "edge" | ternary 5 35 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "devicegate.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "devicegate.labels" $it | nindent 8 }}
      annotations: {{ merge (dict "checksum/wiring" (sha256sum $restartOn)) $.Values.pods.annotations | toJson }}
    spec:
      {{- include "devicegate.pod" $ | nindent 6 }}
      {{- /* Running calls get 60 s, and the Broker's starting sessions and answers to cards 60 s more each. */}}
      terminationGracePeriodSeconds: {{ get (dict "edge" (add $.Values.edge.drainSeconds 75) "authz" 75 "broker" 195) $name }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "devicegate.selector" $it | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "devicegate.container" $ | nindent 10 }}
          command: [devicegate, {{ $name }}]
          args:
            - {{ print "--host=" $.Values.listenHost | quote }}
            - --port={{ include "devicegate.port" $name }}
            - --metrics-port={{ include "devicegate.port" "metrics" }}
            {{- if eq $name "edge" }}
            - --drain={{ $service.drainSeconds }}s
            - {{ $service.credentialArgument | ternary "--httpStream" "--gateway" }}
            {{- end }}
          env:
            {{- include "devicegate.env" $it | nindent 12 }}
          ports:
            - {name: {{ eq $name "edge" | ternary "http" "grpc" }}, containerPort: {{ include "devicegate.port" $name }}}
            - {name: metrics, containerPort: {{ include "devicegate.port" "metrics" }}}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson $service.resources }}
          volumeMounts:
            {{- include "devicegate.volumeMounts" $it | nindent 12 }}
      volumes:
        {{- include "devicegate.volumes" $it | nindent 8 }}
{{- end }}
