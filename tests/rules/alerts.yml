rule_files: [../../infra/alerts.yml]
tests:
  - name: a healthy site has no alert, even through short faults
    interval: 1m
    input_series:
      - {series: 'up{job="gpustats", instance="a"}', values: '1x20 0x5 1x60'}
      - {series: 'up{job="gpustats", instance="b"}', values: '0x90'}
      - {series: 'up{job="dcgm_exporter", instance="n1:9400"}', values: '1x20 0x5 1x60'}
      - {series: 'up{job="node_exporter", instance="n1:9100"}', values: '0x90'}
      - {series: 'gpustats_capture_lag_seconds{job="gpustats", instance="a"}', values: '90x20 1000x5 90x60'}
      - {series: 'gpustats_coverage_ratio{job="gpustats", cluster="hpc"}', values: '0.9x20 0.5x20 0.95x45'}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 80m, exp_samples: []}

  - name: a growing lag is a stalled capture, told once for all web hosts
    interval: 1m
    input_series:
      - {series: 'up{job="gpustats", instance="a"}', values: '1x40'}
      - {series: 'gpustats_capture_lag_seconds{job="gpustats", instance="a"}', values: '90+60x40'}
      - {series: 'gpustats_capture_lag_seconds{job="gpustats", instance="b"}', values: '91+60x40'}
    alert_rule_test:
      - {alertname: GpustatsCaptureStalled, eval_time: 23m, exp_alerts: []}
      - alertname: GpustatsCaptureStalled
        eval_time: 24m
        exp_alerts: &stalled
          - exp_labels: {severity: warning, job: gpustats}
            exp_annotations:
              summary: gpustats is not capturing
              description: Run `gpustats doctor`. Samples that expire from Prometheus before they are read are lost.

  - name: a capture that has never worked is stalled
    interval: 1m
    input_series:
      - {series: 'up{job="gpustats", instance="a"}', values: '1x20'}
    alert_rule_test:
      - {alertname: GpustatsCaptureStalled, eval_time: 10m, exp_alerts: *stalled}

  - name: a service that is down is told as that alone
    interval: 1m
    input_series:
      - {series: 'up{job="gpustats", instance="a"}', values: '0x20'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="GpustatsDown"}', value: 1}]

  - name: each exporter that is down is named
    interval: 1m
    input_series:
      - {series: 'up{job="DCGM", instance="n1:9400"}', values: '0x20'}
      - {series: 'up{job="DCGM", instance="n2:9400"}', values: '1x20'}
      - {series: 'up{job="amd-metrics", instance="m1:5000"}', values: '0x20'}
    alert_rule_test:
      - alertname: GpuExporterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: DCGM, instance: "n1:9400"}
            exp_annotations: {summary: "The GPU exporter on n1:9400 is down", description: Jobs on this node go unmeasured.}
          - exp_labels: {severity: warning, job: amd-metrics, instance: "m1:5000"}
            exp_annotations: {summary: "The GPU exporter on m1:5000 is down", description: Jobs on this node go unmeasured.}

  - name: low coverage is told for its cluster
    interval: 1m
    input_series:
      - {series: 'gpustats_coverage_ratio{cluster="hpc"}', values: '0.75x40'}
      - {series: 'gpustats_coverage_ratio{cluster="dev"}', values: '1x40'}
    alert_rule_test:
      - alertname: GpustatsLowCoverage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hpc}
            exp_annotations:
              summary: Only 75% of the GPU time that jobs hold is measured
              description: Check the exporters and the prolog on the nodes of jobs with low coverage.

  - name: a faulty card is told at once, and once for all its reasons and web hosts
    interval: 1m
    input_series:
      - {series: 'gpustats_gpu_sick{instance="a", node="n1", gpu="3", uuid="u", state="faulty", reason="xid"}', values: '1x5 stale'}
      - {series: 'gpustats_gpu_sick{instance="b", node="n1", gpu="3", uuid="u", state="faulty", reason="missing"}', values: '1x5 stale'}
    alert_rule_test:
      - alertname: GpuFaulty
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, gpu: "3", uuid: u}
            exp_annotations:
              summary: GPU 3 of n1 is faulty
              description: Its page under Health has the reason, and the line that drains the node.
      - {alertname: GpuFaulty, eval_time: 7m, exp_alerts: []}

  - name: a suspect card is told once it lasts, and a frozen exporter once for its node
    interval: 1m
    input_series:
      - {series: 'up{job="gpustats"}', values: '1x30'}
      - {series: 'gpustats_capture_lag_seconds{job="gpustats"}', values: '90x30'}
      - {series: 'gpustats_gpu_sick{node="n1", gpu="0", uuid="t", state="suspect", reason="throttled"}', values: '1x30'}
      - {series: 'gpustats_gpu_sick{node="n1", gpu="1", uuid="p", state="suspect", reason="pcie-errors"}', values: '1x9 stale'}
      - {series: 'gpustats_gpu_sick{node="n2", gpu="0", uuid="f", state="unknown", reason="frozen"}', values: '1x30'}
      - {series: 'gpustats_gpu_sick{node="n2", gpu="1", uuid="g", state="unknown", reason="frozen"}', values: '1x30'}
    promql_expr_test:
      - expr: count by (alertname, node) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GpuSuspect", node="n1"}', value: 1}
          - {labels: '{alertname="GpuExporterFrozen", node="n2"}', value: 1}
