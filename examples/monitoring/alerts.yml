# Alerts on what needs a person; an error that a retry mends raises none. Every
# replica reports the same gauges, so they are combined with max, never with sum.
groups:
  - name: tillhook
    rules:
      - alert: TillhookBacklogGrowing
        expr: |
          max by (environment) (tillhook_inbox_depth{queue="inbox", state="queued"}) > 100
          and max by (environment) (tillhook_inbox_depth{queue="inbox", state="queued"})
            > max by (environment) (tillhook_inbox_depth{queue="inbox", state="queued"} offset 5m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events arrive faster than they are worked.

      - alert: TillhookEventsStuck
        expr: |
          max by (environment, state) (tillhook_inbox_oldest_age_seconds{queue="inbox", state=~"queued|processing|retryable"}) > 900
          or max by (environment, state) (tillhook_inbox_oldest_age_seconds{queue="inbox", state="waiting"}) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An event has been unfinished for too long.

      - alert: TillhookOperationsStuck
        expr: max by (environment, destination, state) (tillhook_outbox_oldest_age_seconds{state=~"pending|sending|retryable|unknown|unreported"}) > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An operation has been owed for over 15 minutes.

      - alert: TillhookEventsNeedAPerson
        expr: max by (environment, queue, state) (tillhook_inbox_depth{state=~"held|dead_letter"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Events are held or dead letters, and move only when someone acts.

      - alert: TillhookOperationsNeedAPerson
        expr: max by (environment, destination, state) (tillhook_outbox_depth{state=~"held|dead_letter"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Operations are held or dead letters, and move only when someone acts.

      - alert: TillhookDeliveriesQuarantined
        expr: max by (environment, state) (tillhook_inbox_depth{state=~"malformed|conflict"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Authentic deliveries were malformed or in conflict, and were not worked.

      - alert: TillhookWebhooksNotStored
        expr: |
          sum by (environment, source) (rate(tillhook_inbox_ack_duration_seconds_count{status=~"5.."}[5m]))
            / sum by (environment, source) (rate(tillhook_inbox_ack_duration_seconds_count{status=~"200|5.."}[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of webhooks get a 5xx, for which a provider may disable the endpoint.

      - alert: TillhookProviderSilent
        expr: |
          # A source that was there six hours ago, and has had nothing since on any replica.
          count by (environment, source) (tillhook_inbox_deliveries_total{origin="webhook"} offset 6h)
          and count by (environment, source) (tillhook_inbox_deliveries_total{origin="webhook"})
          unless time() - max by (environment, source) (max_over_time(tillhook_inbox_last_delivery_timestamp_seconds[6h])) < 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No webhook has been stored for six hours. Check the subscription and its secret.

      - alert: TillhookDivergence
        expr: max by (environment, reconciler, kind) (tillhook_reconcile_open_findings) > 0
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: The provider, the inbox and the books disagree.

      - alert: TillhookReconciliationStale
        expr: min by (environment, reconciler) (tillhook_reconcile_last_conclusive_age_seconds) > 2 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No reconciliation has read everything for two hours.

      - alert: TillhookObjectiveBurning
        expr: |
          # Five times the budget of a 99% objective, over enough events to mean it.
          min by (environment) (tillhook_inbox_objective_attainment_ratio) < 0.95
          and max by (environment) (sum without (result) (tillhook_inbox_objective_events{result=~"late|stuck"})) >= 5
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Too many events miss the objective.

      - alert: TillhookVacuumHeldBack
        expr: max by (environment) (tillhook_store_oldest_transaction_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A long transaction keeps PostgreSQL from vacuuming the schedule, which slows every claim.

      - alert: TillhookStoreDown
        expr: max by (environment, component) (tillhook_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica can read the store, so the other alerts are blind.

      - alert: TillhookNotRunning
        expr: absent(tillhook_store_up{component="inbox"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process that is scraped is running the inbox's worker.
