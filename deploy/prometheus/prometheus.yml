global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Compose's DNS resolves a service name to one A record per replica.
scrape_configs:
  - job_name: streamsel-worker
    dns_sd_configs: [{ names: [worker], type: A, port: 9464, refresh_interval: 10s }]
  - job_name: streamsel-ranker
    dns_sd_configs: [{ names: [ranker], type: A, port: 9465, refresh_interval: 10s }]
