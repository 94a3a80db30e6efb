# The chart replaces the start of each runbook_url with monitoring.runbookUrl.
groups:
  - name: devicegate-services
    rules:
      # Not `up`: a job's name does not say that it is ours, and a deleted pod leaves no `up` behind.
      - alert: DevicegateServiceDown
        expr: |-
          group by (namespace, component) (last_over_time(devicegate_info[1d]))
          unless group by (namespace, component) (devicegate_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} replica can be scraped.
          runbook_url: RUNBOOK#devicegateservicedown
      - alert: DevicegateBackendUnreachable
        expr: min by (namespace, backend) (devicegate_backend_replicas) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process can reach no {{ $labels.backend }} replica.
          runbook_url: RUNBOOK#devicegatebackendunreachable
      - alert: DevicegateStoreDown
        expr: min by (namespace) (devicegate_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot reach the store, and refuses its calls.
          runbook_url: RUNBOOK#devicegatestoredown
      - alert: DevicegateCallsFailing
        expr: |-
          sum by (namespace) (rate(devicegate_calls_total{outcome=~"unavailable|internal|outcome_unknown"}[5m]))
          / sum by (namespace) (rate(devicegate_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of calls end unavailable, internal or outcome_unknown.
          runbook_url: RUNBOOK#devicegatecallsfailing
      - alert: DevicegateGatewaySlow
        expr: |-
          histogram_quantile(0.99,
            sum by (namespace, le) (rate(devicegate_gateway_duration_seconds_bucket[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway adds over 250 ms to 1% of calls.
          runbook_url: RUNBOOK#devicegategatewayslow
      - alert: DevicegateSettingsStale
        expr: max by (namespace) (devicegate_settings_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The settings file was refused, and the last good one is still in force.
          runbook_url: RUNBOOK#devicegatesettingsstale
      - alert: DevicegateIssuerDown
        expr: min by (namespace, issuer) (devicegate_jwks_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The signing keys of {{ $labels.issuer }} cannot be fetched.
          runbook_url: RUNBOOK#devicegateissuerdown
  - name: devicegate-farm
    rules:
      - alert: DevicegateNoKeeper
        expr: sum by (namespace) (devicegate_keeper) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Broker runs the queue or ends expired sessions.
          runbook_url: RUNBOOK#devicegatenokeeper
      - alert: DevicegateWorkerDown
        expr: min by (namespace, worker) (devicegate_worker_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker {{ $labels.worker }} fails its health checks.
          runbook_url: RUNBOOK#devicegateworkerdown
      - alert: DevicegatePoolDegraded
        expr: |-
          sum by (namespace, pool) (devicegate_devices{state=~"offline|set_aside"})
          / sum by (namespace, pool) (devicegate_devices{state!="drained"}) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the pool {{ $labels.pool }} is offline or set aside.
          runbook_url: RUNBOOK#devicegatepooldegraded
      - alert: DevicegateQueueSlow
        expr: max by (namespace, tenant) (devicegate_queue_oldest_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The tenant {{ $labels.tenant }} keeps waiting over 2 minutes for a device.
          runbook_url: RUNBOOK#devicegatequeueslow
      - alert: DevicegateSessionsLost
        expr: |-
          sum by (namespace) (increase(
            devicegate_sessions_ended_total{cause=~"worker_lost|worker_down|create_unknown"}[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers lost more than 5 sessions in 15 minutes.
          runbook_url: RUNBOOK#devicegatesessionslost
      - alert: DevicegateMobilerunFailing
        expr: min by (namespace, tenant) (devicegate_mobilerun_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The last Mobilerun request for the tenant {{ $labels.tenant }} failed.
          runbook_url: RUNBOOK#devicegatemobilerunfailing
      - alert: DevicegateCardWaiting
        expr: max by (namespace, tenant) (devicegate_card_oldest_seconds) > 1800
        for: 1m
        labels: {severity: info}
        annotations:
          summary: A card of the tenant {{ $labels.tenant }} has waited over 30 minutes for an answer.
          runbook_url: RUNBOOK#devicegatecardwaiting
