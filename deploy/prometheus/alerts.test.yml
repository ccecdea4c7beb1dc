# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: a worker that stops consuming, and one that cannot be reached
    interval: 1m
    input_series:
      - { series: 'up{job="streamsel-worker", instance="a"}', values: 1x20 }
      - { series: 'streamsel_ready{job="streamsel-worker", instance="a"}', values: 1 0 1 1 1 0x15 }
      - { series: 'up{job="streamsel-worker", instance="b"}', values: 1x4 0x15 }
    alert_rule_test:
      - { alertname: StreamselWorkerStalled, eval_time: 4m }
      - alertname: StreamselWorkerStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, job: streamsel-worker, instance: a }
            exp_annotations: &stalled { summary: "A worker is not consuming, or there is none." }
          - exp_labels: { severity: critical, job: streamsel-worker, instance: b }
            exp_annotations: *stalled

  - name: no worker at all
    alert_rule_test:
      - alertname: StreamselWorkerStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: streamsel-worker }
            exp_annotations: *stalled

  - name: one restart does not fire, and three do
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="streamsel-worker"}'
        values: 1 1 2 2 2 2 3 3 4 4
    alert_rule_test:
      - { alertname: StreamselWorkerRestarting, eval_time: 5m }
      - alertname: StreamselWorkerRestarting
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: streamsel-worker }
            exp_annotations: { summary: A worker restarts repeatedly. }

  - name: increasing lag fires, but decreasing or small lag does not
    interval: 1m
    input_series:
      - { series: 'streamsel_consumer_lag_records{partition="0"}', values: 0+100x20 }
      - { series: 'streamsel_consumer_lag_records{partition="1"}', values: 9000-100x20 }
      - { series: 'streamsel_consumer_lag_records{partition="2"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: StreamselLagGrowing, eval_time: 5m }
      - alertname: StreamselLagGrowing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, partition: "0" }
            exp_annotations: { summary: The consumer lag of partition 0 is increasing. }

  - name: one rejection fires for ten minutes
    interval: 1m
    input_series:
      - { series: streamsel_rejected_input_total, values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: StreamselInputRejected, eval_time: 4m }
      - alertname: StreamselInputRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Input was rejected. `streamsel status` has the cause. }
      - { alertname: StreamselInputRejected, eval_time: 20m }

  - name: an outdated ranking, and then no ranker
    interval: 1m
    input_series:
      - { series: 'streamsel_ranking_outdated_seconds{job_name="slow"}', values: 0+60x20 stale }
      - { series: 'streamsel_ranking_outdated_seconds{job_name="fine"}', values: 20x20 stale }
      - { series: 'streamsel_ready{job="streamsel-ranker"}', values: 1x20 stale }
      - { series: streamsel_running_jobs, values: 2x40 }
    alert_rule_test:
      - { alertname: StreamselRankingStale, eval_time: 10m }
      - alertname: StreamselRankingStale
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job_name: slow }
            exp_annotations: &stale
              summary: A ranking is outdated, or no ranker is ready.
      - alertname: StreamselRankingStale
        eval_time: 30m
        exp_alerts: [{ exp_labels: { severity: warning }, exp_annotations: *stale }]
