rule_files: [../../infra/gpu_utilization.yml]
group_eval_order: [dcgm_job_metrics, dcgm_job_history]
tests:
  - name: GPUs with all-zero UUIDs are told apart
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="18", gpu_uuid="00000000-0000"}', values: '60'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="18", gpu_uuid="00000000-0000"}', values: '70'}
      - {series: 'gpu_used_vram{hostname="p1", gpu_id="0", job_id="18", gpu_uuid="00000000-0000"}', values: '16000'}
      - {series: 'gpu_total_vram{hostname="p1", gpu_id="0", job_id="18", gpu_uuid="00000000-0000"}', values: '64000'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="18"}', value: 65}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="18"}', value: 2}
      - expr: job:gpu_memory:current_avg_pct
        exp_samples:
          - {labels: 'job:gpu_memory:current_avg_pct{hpc_job="18"}', value: 25}

  - name: prefixed and plain names of one GPU count once
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="18"}', values: '60'}
      - {series: 'amd_gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="18"}', values: '60'}
      - {series: 'amd_gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="18"}', values: '30'}
      - {series: 'amd_gpu_gfx_activity{hostname="p1", gpu_id="2", job_id="18"}', values: '65535'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="18"}', value: 45}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="18"}', value: 3}

  - name: cluster_name stands in for a missing cluster label
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="18", cluster_name="red"}', values: '60'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="18", cluster_name="red", cluster="red"}', values: '60'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="18", cluster_name="red", cluster="blue"}', values: '10'}
    promql_expr_test:
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{cluster="red", hpc_job="18"}', value: 1}
          - {labels: 'job:gpu_count:current{cluster="blue", hpc_job="18"}', value: 1}

  - name: partitions share the activity of partition 0, whether theirs is 0 or absent
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="1", serial_number="71", gpu_compute_partition_type="tpx", gpu_partition_id="0"}', values: '80'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="2", serial_number="71", gpu_compute_partition_type="tpx", gpu_partition_id="1"}', values: '0'}
      - {series: 'gpu_total_vram{hostname="p1", gpu_id="2", job_id="3", serial_number="71", gpu_compute_partition_type="tpx", gpu_partition_id="2"}', values: '64000'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 80}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 80}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="3"}', value: 80}

  - name: a job is not blamed for partitions that nobody holds
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="", serial_number="71", gpu_compute_partition_type="cpx", gpu_partition_id="0"}', values: '12'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="3", job_id="1", serial_number="71", gpu_compute_partition_type="cpx", gpu_partition_id="3", cluster_name="red"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{cluster="red", hpc_job="1"}', value: 96}

  - name: partitions with figures of their own keep them
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="1", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="0"}', values: '0'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="2", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="1"}', values: '90'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 0}
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="2"}', value: 90}

  - name: partitions are unmeasured while the card's activity is blank
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="1", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="0"}', values: '65535'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="2", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="1"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples: []

  - name: a partitioned card weighs as much as a whole one
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="1", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="0"}', values: '80'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="1", serial_number="71", gpu_compute_partition_type="dpx", gpu_partition_id="1"}', values: '0'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="2", job_id="1", serial_number="72", gpu_compute_partition_type="spx", gpu_partition_id="0"}', values: '20'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 50}

  - name: the two dies of an MI250X are two GPUs
    interval: 1m
    input_series:
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="0", job_id="1", serial_number="71", gpu_compute_partition_type="none", gpu_partition_id="0"}', values: '80'}
      - {series: 'gpu_gfx_activity{hostname="p1", gpu_id="1", job_id="1", serial_number="71", gpu_compute_partition_type="none", gpu_partition_id="0"}', values: '0'}
    promql_expr_test:
      - expr: job:gpu_utilization:current_avg
        exp_samples:
          - {labels: 'job:gpu_utilization:current_avg{hpc_job="1"}', value: 40}
      - expr: job:gpu_count:current
        exp_samples:
          - {labels: 'job:gpu_count:current{hpc_job="1"}', value: 2}
