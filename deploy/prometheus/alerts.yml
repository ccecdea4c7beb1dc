groups:
  - name: streamsel
    rules:
      - alert: StreamselWorkerStalled
        expr: |
          streamsel_ready{job="streamsel-worker"} == 0
          or up{job="streamsel-worker"} == 0
          or absent(up{job="streamsel-worker"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A worker is not consuming, or there is none.

      # A worker in a crash loop is intermittently ready, which resets StreamselWorkerStalled.
      - alert: StreamselWorkerRestarting
        expr: changes(process_start_time_seconds{job="streamsel-worker"}[15m]) >= 3
        labels: { severity: critical }
        annotations:
          summary: A worker restarts repeatedly.

      - alert: StreamselLagGrowing
        expr: |
          max by (partition) (streamsel_consumer_lag_records) > 100
          and deriv(max by (partition) (streamsel_consumer_lag_records)[5m:15s]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The consumer lag of partition {{ $labels.partition }} is increasing.

      - alert: StreamselInputRejected
        expr: sum(increase(streamsel_rejected_input_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Input was rejected. `streamsel status` has the cause.

      - alert: StreamselRankingStale
        expr: |
          max by (job_name) (streamsel_ranking_outdated_seconds) > 600
          or (sum(streamsel_running_jobs) > 0 unless sum(streamsel_ready{job="streamsel-ranker"}) > 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A ranking is outdated, or no ranker is ready.
