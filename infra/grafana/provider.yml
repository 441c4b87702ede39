# For /etc/grafana/provisioning/dashboards/. It loads dashboard.json from the folder below.
apiVersion: 1
providers:
  - name: gpustats
    type: file
    options:
      path: /var/lib/grafana/dashboards/gpustats
