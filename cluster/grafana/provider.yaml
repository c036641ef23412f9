apiVersion: 1
providers:
  - name: Upland
    type: file
    options: {path: /etc/grafana/dashboards}
