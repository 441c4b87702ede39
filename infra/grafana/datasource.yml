# For /etc/grafana/provisioning/datasources/. Skip it if Grafana already knows your Prometheus.
apiVersion: 1
datasources:
  - name: Prometheus for gpustats
    uid: gpustats-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 1m
