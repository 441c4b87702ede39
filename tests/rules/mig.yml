rule_files: [../../infra/gpu_utilization.yml]
group_eval_order: [dcgm_job_metrics, dcgm_job_history]
tests:
  - name: instances weigh as their fraction of the card, whatever GPU_UTIL says
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '0.9'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '0'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", GPU_I_ID="9", GPU_I_PROFILE="1g.10gb+me", hpc_job="1"}', values: '0.1'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 70}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
      - expr: job:gpu_memory:current_avg_pct
        exp_samples: []

  - name: each profile has its slices, of 7 or on an A30 of 4
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-1", GPU_I_ID="1", GPU_I_PROFILE="2g.20gb", modelName="NVIDIA H100", hpc_job="1"}', values: '1'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-2", GPU_I_ID="1", GPU_I_PROFILE="4g.40gb", modelName="NVIDIA H100", hpc_job="2"}', values: '1'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-3", GPU_I_ID="1", GPU_I_PROFILE="7g.80gb", modelName="NVIDIA H100", hpc_job="3"}', values: '1'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-4", GPU_I_ID="1", GPU_I_PROFILE="1c.3g.40gb", modelName="NVIDIA H100", hpc_job="4"}', values: '1'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-5", GPU_I_ID="1", GPU_I_PROFILE="2g.12gb", modelName="NVIDIA A30", hpc_job="5"}', values: '1'}
    promql_expr_test:
      - expr: gpustats:device:fraction
        exp_samples:
          - {labels: 'gpustats:device:fraction{GPU_I_ID="1", card="GPU-1", hpc_job="1"}', value: 0.2857142857142857}
          - {labels: 'gpustats:device:fraction{GPU_I_ID="1", card="GPU-2", hpc_job="2"}', value: 0.5714285714285714}
          - {labels: 'gpustats:device:fraction{GPU_I_ID="1", card="GPU-3", hpc_job="3"}', value: 1}
          - {labels: 'gpustats:device:fraction{GPU_I_ID="1", card="GPU-4", hpc_job="4"}', value: 0.42857142857142855}
          - {labels: 'gpustats:device:fraction{GPU_I_ID="1", card="GPU-5", hpc_job="5"}', value: 0.5}

  - name: an A30 instance beside a whole card
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="1g.6gb", modelName="NVIDIA A30", hpc_job="1"}', values: '1'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", hpc_job="1"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 20}

  - name: a card is not counted beside its instances
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '0'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-a", hpc_job="1"}', values: '10'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-a", hpc_job="1"}', values: '90'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '0.8'}
      - {series: 'DCGM_FI_DEV_FB_USED{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '30'}
      - {series: 'DCGM_FI_DEV_FB_FREE{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '10'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 80}
      - expr: job:gpu_memory:current_avg_pct
        exp_samples:
          - {labels: 'job:gpu_memory:current_avg_pct{hpc_job="1"}', value: 75}
      - expr: cluster:gpu_count:total
        exp_samples:
          - {labels: 'cluster:gpu_count:total{}', value: 1}

  - name: instances without a reading leave the job unmeasured, not idle
    interval: 1m
    input_series:
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a", hpc_job="1"}', values: '0'}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="1"}', values: '140737488355328'}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-b", GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="2"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples: []
      - expr: job:gpu_underutilized:bool
        exp_samples: []
