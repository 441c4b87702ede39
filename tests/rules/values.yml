rule_files: [../../infra/gpu_utilization.yml]
group_eval_order: [dcgm_job_metrics, dcgm_job_history]
tests:
  - name: blanks, NaN and spikes are dropped
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '40'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-1", hpc_job="1"}', values: '9223372036854775794'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-2", hpc_job="1"}', values: '2147483632'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-3", hpc_job="1"}', values: 'NaN'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-4", hpc_job="1"}', values: '1000'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-5", hpc_job="1"}', values: '106'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-6", hpc_job="1"}', values: '-1'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 40}

  - name: a GPU with a blank value is still held
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '40'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="1"}', values: '2147483632'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c", hpc_job="2"}', values: '2147483632'}
    promql_expr_test:
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{}', value: 3}

  - name: an overshoot of up to 5% is clamped
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '105'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-b", hpc_job="2"}', values: '1.04'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-c", hpc_job="3"}', values: '1.06'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 100}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 100}

  - name: a blank in one replica does not hide the other
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", replica="a", hpc_job="1"}', values: '2147483632'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", replica="b", hpc_job="1"}', values: '40'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 40}

  - name: GR_ENGINE_ACTIVE stands in only where GPU_UTIL is missing
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '90'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", job="profiling", hpc_job="1"}', values: '0.5'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-b", hpc_job="2"}', values: '0.45'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 90}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 45}

  - name: memory counts only where both parts are valid
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-a", hpc_job="1"}', values: '1024'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-a", hpc_job="1"}', values: '3072'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-b", hpc_job="1"}', values: '2147483632'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-b", hpc_job="1"}', values: '1024'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-c", hpc_job="1"}', values: '0'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-c", hpc_job="1"}', values: '0'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-d", hpc_job="1"}', values: '512'}
    promql_expr_test:
      - expr: job:gpu_memory:current_avg_pct
        exp_samples:
          - {labels: 'job:gpu_memory:current_avg_pct{hpc_job="1"}', value: 25}
      - expr: job:gpu_memory:current_used_bytes
        exp_samples:
          - {labels: 'job:gpu_memory:current_used_bytes{hpc_job="1"}', value: 1073741824}
      - expr: job:gpu_memory:current_total_bytes
        exp_samples:
          - {labels: 'job:gpu_memory:current_total_bytes{hpc_job="1"}', value: 4294967296}
