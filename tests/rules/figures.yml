rule_files: [../../infra/gpu_utilization.yml]
group_eval_order: [dcgm_job_metrics, dcgm_job_history]
tests:
  - name: a job on two GPUs gives every series
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", cluster="dev", hpc_job="1"}', values: '70'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", cluster="dev", hpc_job="1"}', values: '75'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-a", cluster="dev", hpc_job="1"}', values: '1024'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-a", cluster="dev", hpc_job="1"}', values: '3072'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-b", cluster="dev", hpc_job="1"}', values: '3072'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-b", cluster="dev", hpc_job="1"}', values: '1024'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c", cluster="dev", hpc_job="0"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{cluster="dev", hpc_job="1"}', value: 72.5}
      - expr: job:gpu_utilization:current_p95
        exp_samples:
          - {labels: 'job:gpu_utilization:current_p95{cluster="dev", hpc_job="1"}', value: 74.75}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{cluster="dev", hpc_job="1"}', value: 2}
      - expr: job:gpu_underutilized:bool
        exp_samples:
          - {labels: 'job:gpu_underutilized:bool{cluster="dev", hpc_job="1"}', value: 0}
      - expr: job:gpu_memory:current_avg_pct
        exp_samples:
          - {labels: 'job:gpu_memory:current_avg_pct{cluster="dev", hpc_job="1"}', value: 50}
      - expr: job:gpu_memory:current_max_pct
        exp_samples:
          - {labels: 'job:gpu_memory:current_max_pct{cluster="dev", hpc_job="1"}', value: 75}
      - expr: job:gpu_memory:current_used_bytes
        exp_samples:
          - {labels: 'job:gpu_memory:current_used_bytes{cluster="dev", hpc_job="1"}', value: 4294967296}
      - expr: job:gpu_memory:current_total_bytes
        exp_samples:
          - {labels: 'job:gpu_memory:current_total_bytes{cluster="dev", hpc_job="1"}', value: 8589934592}
      - expr: cluster:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'cluster:gpu_utilization:current_avg{cluster="dev"}', value: 72.5}
      - expr: cluster:gpu_utilization:current_p95
        exp_samples:
          - {labels: 'cluster:gpu_utilization:current_p95{cluster="dev"}', value: 74.75}
      - expr: cluster:gpu_memory:current_avg_pct
        exp_samples:
          - {labels: 'cluster:gpu_memory:current_avg_pct{cluster="dev"}', value: 50}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{cluster="dev"}', value: 2}
      - expr: cluster:underutilized_jobs:count
        exp_samples:
          - {labels: 'cluster:underutilized_jobs:count{cluster="dev"}', value: 0}

  - name: one id in two clusters is two jobs
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", cluster="east", hpc_job="1"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", cluster="west", hpc_job="1"}', values: '2'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{cluster="east", hpc_job="1"}', value: 90}
          - {labels: 'job:gpu_utilization:current_avg{cluster="west", hpc_job="1"}', value: 2}
      - expr: cluster:underutilized_jobs:count
        exp_samples:
          - {labels: 'cluster:underutilized_jobs:count{cluster="east"}', value: 0}
          - {labels: 'cluster:underutilized_jobs:count{cluster="west"}', value: 1}

  - name: underutilized means under 30%
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '29'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-b", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="2"}', values: '0.3'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-c", hpc_job="3"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_underutilized:bool
        exp_samples:
          - {labels: 'job:gpu_underutilized:bool{hpc_job="1"}', value: 1}
          - {labels: 'job:gpu_underutilized:bool{hpc_job="2"}', value: 0}
          - {labels: 'job:gpu_underutilized:bool{hpc_job="3"}', value: 1}

  - name: a shared GPU is split between its jobs and counts once in the cluster
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="2"}', values: '90'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="1"}', values: '30'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 90}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
          - {labels: 'job:gpu_count:current{hpc_job="2"}', value: 1}
      - expr: cluster:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'cluster:gpu_utilization:current_avg{}', value: 60}
      - expr: cluster:gpu_utilization:current_p95
        exp_samples:
          - {labels: 'cluster:gpu_utilization:current_p95{}', value: 87}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{}', value: 2}

  - name: long means cover running jobs only
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '20 40 60 80 100'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="2"}', values: '50 50 stale'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        eval_time: 4m
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 100}
      - expr: job:gpu_utilization:1d_avg
        eval_time: 4m
        exp_samples:
          - {labels: 'job:gpu_utilization:1d_avg{hpc_job="1"}', value: 60}
      - expr: job:gpu_utilization:7d_avg
        eval_time: 4m
        exp_samples:
          - {labels: 'job:gpu_utilization:7d_avg{hpc_job="1"}', value: 60}
      - expr: job:gpu_utilization:30d_avg
        eval_time: 4m
        exp_samples:
          - {labels: 'job:gpu_utilization:30d_avg{hpc_job="1"}', value: 60}
