apiVersion: 1
providers:
  - name: streamsel
    type: file
    options: { path: /etc/grafana/dashboards }
