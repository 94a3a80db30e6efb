# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: devicegate
  tag: ""                    # left empty, the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
listenHost: 0.0.0.0          # "::" on an IPv6 cluster

# The settings file (docs/settings.md), but for `grpc` and `store`, which the chart writes.
settings: {}
# Variables for all three services, as in a pod. Give a secret only to the service that needs it.
env: []

# A generated key with the role `operator`, for making the other keys.
operatorKey:
  enabled: true

credentials:
  # Holds edge-token, broker-token and, for the bundled Valkey, store-password. Left empty, they are generated.
  existingSecret: ""

# Between the services, and to the bundled Valkey.
tls:
  source: generated          # generated, certManager, existingSecret, or mesh (plain, and a mesh encrypts it)
  mutual: true
  issuerRef: {}              # for certManager: an issuer that fills in ca.crt
  existingSecret: ""         # for existingSecret: holds tls.crt, tls.key and ca.crt

edge:
  credentialArgument: false  # true is --httpStream: the credential may also be a tool argument
  drainSeconds: 15           # above the time that the balancer takes to notice a stopping pod
  service: {type: ClusterIP, port: 8080, annotations: {}}
  replicas: 2                # with autoscaling, the least
  autoscaling: {enabled: true, maxReplicas: 8, cpuPercent: 70}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 3Gi}    # its budgets for bodies and results are 768 MiB, before copies
  env: []
  volumes: []
  volumeMounts: []
  egress: []                 # network policy rules, besides DNS, AuthZ, the Broker and the tracing port

authz:
  replicas: 2
  autoscaling: {enabled: true, maxReplicas: 4, cpuPercent: 70}
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: []
  volumes: []
  volumeMounts: []
  egress: [{}]               # anywhere; it needs the OAuth issuers and an external store

broker:
  replicas: 2
  autoscaling: {enabled: true, maxReplicas: 6, cpuPercent: 70}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  env: []                    # Mobilerun keys and workers' Authorization headers
  volumes: []                # such as a worker's caFile
  volumeMounts: []
  egress: [{}]               # anywhere; it needs the workers, Mobilerun and an external store

# For every pod.
pods:
  annotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # Set these to null where the platform assigns them.
  ids: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}

store:
  url: ""                    # an external Valkey or Redis (docs/store.md). Left empty, the bundled one runs
  passwordSecret: {}         # {name, key}

# One server, for getting started. While it restarts, calls get `unavailable`.
valkey:
  image: valkey/valkey:9.1.0
  storage: 2Gi
  storageClassName: ""
  maxMemory: 256mb
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 768Mi}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Other controllers need their own equivalents.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "1830"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "120"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-next-upstream: "off"

httpRoute:
  enabled: false
  parentRefs: []
  host: ""
  timeout: 1830s             # above sessions.commandTimeout

# Each list holds network policy peers.
networkPolicy:
  enabled: true
  edgeFrom: []               # left empty, anyone
  authzFrom: []              # other services that call AuthZ
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  serviceMonitors: false     # these two need the Prometheus Operator
  rules: false
  labels: {}                 # by which your Prometheus selects them
  runbookUrl: docs/runbook.md  # where you host that page
  dashboards: false          # a ConfigMap for Grafana's sidecar
  dashboardLabels: {grafana_dashboard: "1"}

tracing:
  endpoint: ""               # OTLP over HTTP, such as http://collector.monitoring:4318

# Simulated phones and a simulated Mobilerun, with a tenant `sandbox` and a key for it.
sandbox:
  enabled: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
