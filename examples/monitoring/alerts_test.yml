# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: TillhookBacklogGrowing fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="queued"}'
        values: 0+50x60
    alert_rule_test:
      - alertname: TillhookBacklogGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, severity: warning}
            exp_annotations:
              summary: Events arrive faster than they are worked.

  - name: TillhookBacklogGrowing is quiet for a backlog that drains, or a replay
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="queued"}'
        values: 9000-50x60
      - series: 'tillhook_inbox_depth{environment="live", queue="replay", state="queued"}'
        values: 0+50x60
    alert_rule_test:
      - alertname: TillhookBacklogGrowing
        eval_time: 30m
        exp_alerts: []

  - name: TillhookEventsStuck fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_oldest_age_seconds{environment="live", queue="inbox", state="retryable"}'
        values: 0+60x60
    alert_rule_test:
      - alertname: TillhookEventsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, state: retryable, severity: critical}
            exp_annotations:
              summary: An event has been unfinished for too long.

  - name: TillhookEventsStuck is quiet for errors that a retry mends
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_oldest_age_seconds{environment="live", queue="inbox", state="retryable"}'
        values: 0+60x10 0x50
      - series: 'tillhook_inbox_oldest_age_seconds{environment="live", queue="inbox", state="waiting"}'
        values: 0+60x60
    alert_rule_test:
      - alertname: TillhookEventsStuck
        eval_time: 30m
        exp_alerts: []

  - name: TillhookOperationsStuck fires
    interval: 1m
    input_series:
      - series: 'tillhook_outbox_oldest_age_seconds{environment="live", destination="warehouse", state="unknown"}'
        values: 0+60x60
    alert_rule_test:
      - alertname: TillhookOperationsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, destination: warehouse, state: unknown, severity: critical}
            exp_annotations:
              summary: An operation has been owed for over 15 minutes.

  - name: TillhookOperationsStuck is quiet for an unknown outcome that settles
    interval: 1m
    input_series:
      - series: 'tillhook_outbox_oldest_age_seconds{environment="live", destination="warehouse", state="unknown"}'
        values: 0+60x10 0x50
    alert_rule_test:
      - alertname: TillhookOperationsStuck
        eval_time: 30m
        exp_alerts: []

  - name: TillhookEventsNeedAPerson fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="held", instance="a"}'
        values: 1x60
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="held", instance="b"}'
        values: 1x60
    alert_rule_test:
      - alertname: TillhookEventsNeedAPerson
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, queue: inbox, state: held, severity: critical}
            exp_annotations:
              summary: Events are held or dead letters, and move only when someone acts.

  - name: TillhookEventsNeedAPerson is quiet for retries
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="retryable"}'
        values: 9x60
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="held"}'
        values: 0x60
    alert_rule_test:
      - alertname: TillhookEventsNeedAPerson
        eval_time: 30m
        exp_alerts: []

  - name: TillhookOperationsNeedAPerson fires
    interval: 1m
    input_series:
      - series: 'tillhook_outbox_depth{environment="live", destination="warehouse", state="held"}'
        values: 1x60
    alert_rule_test:
      - alertname: TillhookOperationsNeedAPerson
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, destination: warehouse, state: held, severity: critical}
            exp_annotations:
              summary: Operations are held or dead letters, and move only when someone acts.

  - name: TillhookOperationsNeedAPerson is quiet for a hold that was settled
    interval: 1m
    input_series:
      - series: 'tillhook_outbox_depth{environment="live", destination="warehouse", state="held"}'
        values: 1x10 0x50
    alert_rule_test:
      - alertname: TillhookOperationsNeedAPerson
        eval_time: 30m
        exp_alerts: []

  - name: TillhookDeliveriesQuarantined fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="malformed"}'
        values: 1x60
    alert_rule_test:
      - alertname: TillhookDeliveriesQuarantined
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, state: malformed, severity: warning}
            exp_annotations:
              summary: Authentic deliveries were malformed or in conflict, and were not worked.

  - name: TillhookDeliveriesQuarantined is quiet for a delivery that was dismissed
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_depth{environment="live", queue="inbox", state="malformed"}'
        values: 1x10 0x50
    alert_rule_test:
      - alertname: TillhookDeliveriesQuarantined
        eval_time: 30m
        exp_alerts: []

  - name: TillhookWebhooksNotStored fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_ack_duration_seconds_count{environment="live", source="stripe", status="503"}'
        values: 0+5x60
    alert_rule_test:
      - alertname: TillhookWebhooksNotStored
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, source: stripe, severity: critical}
            exp_annotations:
              summary: Over a tenth of webhooks get a 5xx, for which a provider may disable the endpoint.

  - name: TillhookWebhooksNotStored is quiet for forged requests
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_ack_duration_seconds_count{environment="live", source="stripe", status="401"}'
        values: 0+5x60
      - series: 'tillhook_inbox_ack_duration_seconds_count{environment="live", source="stripe", status="200"}'
        values: 0+5x60
    alert_rule_test:
      - alertname: TillhookWebhooksNotStored
        eval_time: 30m
        exp_alerts: []

  - name: TillhookProviderSilent fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_deliveries_total{environment="live", source="stripe", origin="webhook"}'
        values: 1x480
      - series: 'tillhook_inbox_last_delivery_timestamp_seconds{environment="live", source="stripe"}'
        values: 60x480
    alert_rule_test:
      - alertname: TillhookProviderSilent
        eval_time: 7h
        exp_alerts:
          - exp_labels: {environment: live, source: stripe, severity: warning}
            exp_annotations:
              summary: No webhook has been stored for six hours. Check the subscription and its secret.

  - name: TillhookProviderSilent is quiet for a restart after a recent delivery
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_deliveries_total{environment="live", source="stripe", origin="webhook"}'
        values: 1x300 0x180
      - series: 'tillhook_inbox_last_delivery_timestamp_seconds{environment="live", source="stripe"}'
        values: 0+60x300 stale
    alert_rule_test:
      - alertname: TillhookProviderSilent
        eval_time: 7h
        exp_alerts: []

  - name: TillhookDivergence fires
    interval: 1m
    input_series:
      - series: 'tillhook_reconcile_open_findings{environment="live", reconciler="stripe", kind="mismatch"}'
        values: 1x60
    alert_rule_test:
      - alertname: TillhookDivergence
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, reconciler: stripe, kind: mismatch, severity: critical}
            exp_annotations:
              summary: The provider, the inbox and the books disagree.

  - name: TillhookDivergence is quiet for a finding that the next run heals
    interval: 1m
    input_series:
      - series: 'tillhook_reconcile_open_findings{environment="live", reconciler="stripe", kind="mismatch"}'
        values: 1x15 0x45
    alert_rule_test:
      - alertname: TillhookDivergence
        eval_time: 30m
        exp_alerts: []

  - name: TillhookReconciliationStale fires
    interval: 1m
    input_series:
      - series: 'tillhook_reconcile_last_conclusive_age_seconds{environment="live", reconciler="stripe"}'
        values: 7000+60x60
    alert_rule_test:
      - alertname: TillhookReconciliationStale
        eval_time: 50m
        exp_alerts:
          - exp_labels: {environment: live, reconciler: stripe, severity: warning}
            exp_annotations:
              summary: No reconciliation has read everything for two hours.

  - name: TillhookReconciliationStale is quiet for a first run
    interval: 1m
    input_series:
      - series: 'tillhook_reconcile_last_conclusive_age_seconds{environment="live", reconciler="stripe"}'
        values: 900000x10 0+60x50
    alert_rule_test:
      - alertname: TillhookReconciliationStale
        eval_time: 50m
        exp_alerts: []

  - name: TillhookObjectiveBurning fires
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_objective_attainment_ratio{environment="live"}'
        values: 0.8x60
      - series: 'tillhook_inbox_objective_events{environment="live", result="stuck"}'
        values: 20x60
    alert_rule_test:
      - alertname: TillhookObjectiveBurning
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, severity: critical}
            exp_annotations:
              summary: Too many events miss the objective.

  - name: TillhookObjectiveBurning is quiet for one late event in a quiet hour
    interval: 1m
    input_series:
      - series: 'tillhook_inbox_objective_attainment_ratio{environment="live"}'
        values: 0.5x60
      - series: 'tillhook_inbox_objective_events{environment="live", result="late"}'
        values: 1x60
    alert_rule_test:
      - alertname: TillhookObjectiveBurning
        eval_time: 30m
        exp_alerts: []

  - name: TillhookVacuumHeldBack fires
    interval: 1m
    input_series:
      - series: 'tillhook_store_oldest_transaction_age_seconds{environment="live"}'
        values: 0+60x60
    alert_rule_test:
      - alertname: TillhookVacuumHeldBack
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, severity: warning}
            exp_annotations:
              summary: A long transaction keeps PostgreSQL from vacuuming the schedule, which slows every claim.

  - name: TillhookVacuumHeldBack is quiet for a transaction that ends
    interval: 1m
    input_series:
      - series: 'tillhook_store_oldest_transaction_age_seconds{environment="live"}'
        values: 0+60x8 0x52
    alert_rule_test:
      - alertname: TillhookVacuumHeldBack
        eval_time: 30m
        exp_alerts: []

  - name: TillhookStoreDown fires
    interval: 1m
    input_series:
      - series: 'tillhook_store_up{environment="live", component="inbox"}'
        values: 0x60
    alert_rule_test:
      - alertname: TillhookStoreDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {environment: live, component: inbox, severity: critical}
            exp_annotations:
              summary: No replica can read the store, so the other alerts are blind.

  - name: TillhookStoreDown is quiet for one failed read
    interval: 1m
    input_series:
      - series: 'tillhook_store_up{environment="live", component="inbox"}'
        values: 1x28 0 1x30
    alert_rule_test:
      - alertname: TillhookStoreDown
        eval_time: 30m
        exp_alerts: []

  - name: TillhookNotRunning fires
    interval: 1m
    input_series:
      - series: 'tillhook_store_up{environment="live", component="inbox"}'
        values: 1x10 stale
    alert_rule_test:
      - alertname: TillhookNotRunning
        eval_time: 30m
        exp_alerts:
          - exp_labels: {component: inbox, severity: critical}
            exp_annotations:
              summary: No process that is scraped is running the inbox's worker.

  - name: TillhookNotRunning is quiet for a deploy
    interval: 1m
    input_series:
      - series: 'tillhook_store_up{environment="live", component="inbox"}'
        values: 1x27 stale _ 1x30
    alert_rule_test:
      - alertname: TillhookNotRunning
        eval_time: 30m
        exp_alerts: []
