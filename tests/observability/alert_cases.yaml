# For each alert: the labels and summary that it fires with, and its series as [healthy, broken].
# A counter's values are its increase a minute, and null is a series that has gone.
DevicegateServiceDown:
  labels: {severity: "critical", component: "edge"}
  summary: No edge replica can be scraped.
  series:
    devicegate_info{component="edge"}: [1, null]
    devicegate_info{component="authz"}: [1, 1]
DevicegateBackendUnreachable:
  labels: {severity: "critical", backend: "authz"}
  summary: A process can reach no authz replica.
  series:
    devicegate_backend_replicas{backend="authz",pod="a"}: [1, 0]
    devicegate_backend_replicas{backend="authz",pod="b"}: [2, 2]
DevicegateStoreDown:
  labels: {severity: "critical"}
  summary: A replica cannot reach the store, and refuses its calls.
  series:
    devicegate_store_up{pod="a"}: [1, 0]
    devicegate_store_up{pod="b"}: [1, 1]
DevicegateCallsFailing:
  labels: {severity: "critical"}
  summary: Over 5% of calls end unavailable, internal or outcome_unknown.
  series:
    devicegate_calls_total{outcome="ok"}: [60, 60]
    devicegate_calls_total{outcome="rate_limited"}: [30, 30]
    devicegate_calls_total{outcome="unavailable"}: [4, 6]
DevicegateGatewaySlow:
  labels: {severity: "warning"}
  summary: The gateway adds over 250 ms to 1% of calls.
  series:
    devicegate_gateway_duration_seconds_bucket{le="0.1"}: [995, 900]
    devicegate_gateway_duration_seconds_bucket{le="1.0"}: [1000, 1000]
    devicegate_gateway_duration_seconds_bucket{le="+Inf"}: [1000, 1000]
DevicegateSettingsStale:
  labels: {severity: "warning"}
  summary: The settings file was refused, and the last good one is still in force.
  series:
    devicegate_settings_stale{pod="a"}: [0, 1]
    devicegate_settings_stale{pod="b"}: [0, 0]
DevicegateIssuerDown:
  labels: {severity: "warning", issuer: "https://id.example.com/"}
  summary: The signing keys of https://id.example.com/ cannot be fetched.
  series:
    devicegate_jwks_up{issuer="https://id.example.com/"}: [1, 0]
DevicegateNoKeeper:
  labels: {severity: "critical"}
  summary: No Broker runs the queue or ends expired sessions.
  series:
    devicegate_keeper{pod="a"}: [1, 0]
    devicegate_keeper{pod="b"}: [0, 0]
DevicegateWorkerDown:
  labels: {severity: "warning", worker: "rack-1"}
  summary: The worker rack-1 fails its health checks.
  series:
    devicegate_worker_up{worker="rack-1"}: [1, 0]
    devicegate_worker_up{worker="rack-2"}: [1, 1]
DevicegatePoolDegraded:
  labels: {severity: "warning", pool: "android"}
  summary: Over a quarter of the pool android is offline or set aside.
  series:
    devicegate_devices{pool="android",state="busy"}: [3, 2]
    devicegate_devices{pool="android",state="offline"}: [1, 1]
    devicegate_devices{pool="android",state="set_aside"}: [0, 1]
    devicegate_devices{pool="android",state="drained"}: [8, 8]
DevicegateQueueSlow:
  labels: {severity: "warning", tenant: "acme"}
  summary: The tenant acme keeps waiting over 2 minutes for a device.
  series:
    devicegate_queue_oldest_seconds{tenant="acme"}: [110, 200]
DevicegateSessionsLost:
  labels: {severity: "warning"}
  summary: Workers lost more than 5 sessions in 15 minutes.
  series:
    devicegate_sessions_ended_total{cause="worker_lost"}: [0, 1]
    devicegate_sessions_ended_total{cause="idle"}: [3, 3]
DevicegateMobilerunFailing:
  labels: {severity: "warning", tenant: "acme"}
  summary: The last Mobilerun request for the tenant acme failed.
  series:
    devicegate_mobilerun_up{tenant="acme"}: [1, 0]
DevicegateCardWaiting:
  labels: {severity: "info", tenant: "acme"}
  summary: A card of the tenant acme has waited over 30 minutes for an answer.
  series:
    devicegate_card_oldest_seconds{tenant="acme"}: [1700, 1900]
