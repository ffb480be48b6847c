apiVersion: 1
providers:
  - {name: moegate, type: file, options: {path: /var/lib/grafana/dashboards}}
