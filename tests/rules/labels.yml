rule_files: [../../infra/gpu_utilization.yml]
group_eval_order: [dcgm_job_metrics, dcgm_job_history]
tests:
  - name: series of one UUID are one device, whatever else differs
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", Hostname="g1", replica="a", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hostname="g1.example.org", replica="b", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", exported_instance="g1:9400", modelName="A100", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", Hostname="g1", hpc_job="1"}', values: '20'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{}', value: 2}

  - name: without a UUID a device is its index on its host
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="g1", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", hostname="g1.example.org", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", exported_instance="g1:9400", instance="proxy:80", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="1", Hostname="g1", hpc_job="1"}', values: '20'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}

  - name: nodes that call themselves localhost are told apart by instance
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="localhost", instance="g1:9400", hpc_job="1"}', values: '50'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="localhost", instance="192.0.2.1:9400", hpc_job="1"}', values: '50'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="localhost", instance="192.0.2.2:9400", hpc_job="1"}', values: '50'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="localhost", instance="[2001:db8::1]:9400", hpc_job="1"}', values: '50'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{gpu="0", Hostname="localhost", instance="[2001:db8::2]:9400", hpc_job="1"}', values: '50'}
    promql_expr_test:
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 5}

  - name: job ids are trimmed, even beside the same id untrimmed
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job=" 1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="1\r\n"}', values: '20'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}

  - name: the job that the exporter names wins over a target label
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="site", exported_hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="2", exported_hpc_job="0"}', values: '20'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 80}

  - name: what is not a job id belongs to no job and shares nothing
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="1"}', values: '30'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="0"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job=" 0 "}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="none"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="-3"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1.5"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="2 3"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="x\n4"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c"}', values: '10'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 60}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{}', value: 2}

  - name: DCGM 4.6's names count once, alone or beside the older ones
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL_RATIO{UUID="GPU-a", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '80'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL_RATIO{UUID="GPU-b", hpc_job="1"}', values: '20'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO{UUID="GPU-c", GPU_I_ID="1", hpc_job="2"}', values: '0.6'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-c", GPU_I_ID="1", hpc_job="2"}', values: '0.6'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO{UUID="GPU-d", GPU_I_ID="1", hpc_job="3"}', values: '0.4'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 60}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="3"}', value: 40}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
          - {labels: 'job:gpu_count:current{hpc_job="2"}', value: 1}
          - {labels: 'job:gpu_count:current{hpc_job="3"}', value: 1}
