# Prometheus alert rules for gpustats. Add this file to rule_files; docs/admin/monitoring.md describes them.
groups:
  - name: gpustats_alerts
    rules:
      - alert: GpustatsDown
        expr: absent(up{job="gpustats"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape gpustats
          description: Check the service, its database and the scrape job's token.

      # There is no lag until the first capture has worked.
      - alert: GpustatsCaptureStalled
        expr: |
          min by (job) (gpustats_capture_lag_seconds) > 900
          or (max by (job) (up{job="gpustats"}) == 1 unless on (job) gpustats_capture_lag_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: gpustats is not capturing
          description: Run `gpustats doctor`. Samples that expire from Prometheus before they are read are lost.

      - alert: GpuExporterDown
        expr: up{job=~"(?i).*(dcgm|amd.?(gpu|device|metrics)|gpu.exporter).*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The GPU exporter on {{ $labels.instance }} is down
          description: Jobs on this node go unmeasured.

      - alert: GpustatsLowCoverage
        expr: max by (cluster) (gpustats_coverage_ratio) < 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the GPU time that jobs hold is measured
          description: Check the exporters and the prolog on the nodes of jobs with low coverage.

      - alert: GpuFaulty
        expr: max by (cluster, node, gpu, uuid) (gpustats_gpu_sick{state="faulty"})
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is faulty
          description: Its page under Health has the reason, and the line that drains the node.

      - alert: GpuSuspect
        expr: max by (cluster, node, gpu, uuid, reason) (gpustats_gpu_sick{state="suspect"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is suspect ({{ $labels.reason }})
          description: Its page under Health has the evidence and the usual remedy.

      - alert: GpuExporterFrozen
        expr: max by (cluster, node) (gpustats_gpu_sick{reason="frozen"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The GPU readings of {{ $labels.node }} have frozen
          description: Restart its exporter. Jobs on this node go unmeasured.
