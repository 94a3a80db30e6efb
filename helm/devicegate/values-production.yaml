# An example for a real farm. It expects cert-manager, the Prometheus Operator, an ingress controller,
# a Sentinel group, and the Secrets named below.
image:
  repository: registry.example.com/devicegate

settings:
  auth:
    oauth:
      - {issuer: "https://id.example.com/", audience: devicegate, tenantClaim: org, tenants: [acme, globex]}
    rateLimit: 600/1m
    maxSessions: 3
  tenants:
    acme:
      pools: [android, ios]
      maxSessions: 10
      maxTurns: 8
      appSources: ["https://builds.example.com/acme/"]
      mobilerun: {apiKeyEnv: ACME_MOBILERUN_KEY, profile: full}
    globex:
      pools: [android]
      maxSessions: 4
  workers:
    - name: rack-1
      kind: appium
      url: https://rack-1.farm.example.com:4723
      authorizationEnv: RACK_1_AUTHORIZATION
      pool: android
      devices:
        - {name: pixel-8, platform: android, version: "15", capabilities: {"appium:udid": 39021FDJH0}}
        - {name: pixel-9, platform: android, version: "16", capabilities: {"appium:udid": 47110DLAQ0}}
    - {name: grid, kind: appium, url: "https://grid.farm.example.com", pool: ios, slots: 6}

credentials:
  existingSecret: devicegate-tokens

tls:
  source: certManager
  issuerRef: {kind: Issuer, name: devicegate-ca}

store:
  url: redis+sentinel://valkey-0.valkey:26379,valkey-1.valkey:26379,valkey-2.valkey:26379/devicegate/0
  passwordSecret: {name: valkey, key: password}

edge:
  replicas: 3

broker:
  replicas: 3
  env:
    - name: ACME_MOBILERUN_KEY
      valueFrom: {secretKeyRef: {name: farm, key: acme-mobilerun-key}}
    - name: RACK_1_AUTHORIZATION
      valueFrom: {secretKeyRef: {name: farm, key: rack-1-authorization}}
  egress:
    - ports: [{port: 443}, {port: 4723}, {port: 6379}, {port: 26379}]

authz:
  egress:
    - ports: [{port: 443}, {port: 6379}, {port: 26379}]

ingress:
  enabled: true
  className: nginx
  host: devices.example.com
  tlsSecret: devices-example-com

networkPolicy:
  edgeFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress-nginx}

monitoring:
  serviceMonitors: true
  rules: true
  dashboards: true
  labels: {release: kube-prometheus-stack}
  runbookUrl: https://wiki.example.com/devicegate/runbook

tracing:
  endpoint: http://collector.monitoring:4318
