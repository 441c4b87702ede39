# Prometheus recording rules for gpustats: the current GPU figures of each job and cluster.
# Add this file to rule_files. docs/reference/recording-rules.md describes the series.
groups:
  - name: dcgm_job_metrics
    interval: 1m
    rules:
      # Valid readings of both exporters, under one set of labels and with duplicate series folded.
      # The label steps run from the inside out. They write only to scratch labels, since a step that
      # made two series equal would fail the whole rule.
      - record: gpustats:reading
        expr: |
          avg without (slurm_job, slurm_cluster) (
            label_replace(label_replace(
              avg by (field, slurm_cluster, slurm_job, card, GPU_I_ID, GPU_I_PROFILE, modelName) (
                label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_join(

                     label_replace({__name__=~"DCGM_FI_DEV_GPU_UTIL(_RATIO)?", GPU_I_ID=""} >= 0 <= 105, "field", "utilization", "", "")
                  or label_replace({__name__=~"DCGM_FI_PROF_GR_ENGINE_(ACTIVE|UTIL_RATIO)"} >= 0 <= 1.05, "field", "engine", "", "")
                  or label_replace(DCGM_FI_DEV_FB_USED >= 0 < 1e7, "field", "used", "", "")
                  or label_replace(DCGM_FI_DEV_FB_FREE >= 0 < 1e7, "field", "free", "", "")
                  # While its values are blank, a device is still held, and an instance still shows that its card is split.
                  or label_replace(
                       group without () (
                         {__name__=~"DCGM_FI_(PROF_GR_ENGINE_(ACTIVE|UTIL_RATIO)|DEV_(GPU_UTIL(_RATIO)?|POWER_USAGE|BOARD_POWER_WATTS))", GPU_I_ID!=""}
                         or {__name__=~"DCGM_FI_DEV_GPU_UTIL(_RATIO)?"} > 105),
                       "field", "seen", "", "")
                  # An AMD partition gets the labels of a MIG instance, with its mode as the profile.
                  or label_replace(label_replace(label_replace(label_replace(label_join(
                          label_replace({__name__=~"(amd_)?gpu_gfx_activity"} >= 0 <= 105, "field", "utilization", "", "")
                       or label_replace({__name__=~"(amd_)?gpu_used_vram"} >= 0 < 1e7, "field", "used", "", "")
                       or label_replace({__name__=~"(amd_)?gpu_total_vram"} > 0 < 1e7, "field", "total", "", "")
                       or label_replace(group without () ({__name__=~"(amd_)?gpu_gfx_activity"} > 105), "field", "seen", "", ""),
                       "part", ";", "gpu_compute_partition_type", "gpu_partition_id", "hostname", "serial_number", "card_model", "card_series"),
                       "GPU_I_PROFILE", "$1", "part", `([cdqt]px);[0-9]+;.*`),
                       "GPU_I_ID", "$1", "part", `[cdqt]px;([0-9]+);.*`),
                       "UUID", "$1/$2", "part", `[cdqt]px;[0-9]+;([^;]*);([^;]*[1-9][^;]*);.*`),
                       "modelName", "$1", "part", `cpx;[^;]*;[^;]*;[^;]*;(.*)`),

                  # A card is its index on the first real host that these labels name, by short name or address.
                  "place", ";", "gpu", "gpu_id",
                    "exported_Hostname", "exported_hostname", "Hostname", "hostname", "exported_instance", "instance"),
                  "card", "$3/$1$2", "place",
                    `([^;]*);([^;]*);(?:(?:localhost[^;]*)?;)*([0-9.]+|\[.*?\]|[^;.:]+)(?:[;.:].*)?`),
                  # Better, it is its UUID, which survives any change of labels.
                  "card", "$1", "UUID", `(.*[1-9a-f].*)`),
                  "slurm_cluster", "$1", "cluster_name", `(.+)`),
                  "slurm_cluster", "$1", "cluster", `(.+)`),
                  # Only a positive integer is a job id. Other text leaves the label empty.
                  "slurm_job", "$1", "job_id", `\s*0*([1-9][0-9]*)\s*`),
                  "slurm_job", "$1", "hpc_job", `\s*0*([1-9][0-9]*)\s*|(?s:.+)`),
                  "slurm_job", "$1", "exported_hpc_job", `\s*0*([1-9][0-9]*)\s*|(?s:.+)`)
              ),
              "cluster", "$1", "slurm_cluster", `(.+)`),
              "hpc_job", "$1", "slurm_job", `(.+)`)
          )

      # From here on, a series is one job on one device: a card, or one MIG instance of it.
      # The fraction of the card. A card that has instances is left out.
      # tests/infra/test_rules.py holds the slices to gpustats/accounting/gpu_models.py.
      - record: gpustats:device:fraction
        expr: |
          max by (cluster, hpc_job, card, GPU_I_ID) (
               group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE="dpx"}) / 2
            or group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE="tpx"}) / 3
            or group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE="qpx"}) / 4
            or group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE="cpx", modelName=~`(?i).*\bMI300A\b.*`}) / 6
            or group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE="cpx"}) / 8
            or (
                 7 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE=~`(.*\.)?7g\..*`})
              or 4 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE=~`(.*\.)?4g\..*`})
              or 3 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE=~`(.*\.)?3g\..*`})
              or 2 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_PROFILE=~`(.*\.)?2g\..*`})
              or 1 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_ID!=""})
            ) / (
                 4 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_ID!="", modelName=~`(?i).*\b(A30X?|RTX PRO 6000)\b.*`})
              or 2 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_ID!="", modelName=~`(?i).*\bRTX PRO (4500|5000)\b.*`})
              or 7 * group without (field) (gpustats:reading{hpc_job!="", GPU_I_ID!=""})
            )
          )
          or (
            group by (cluster, hpc_job, card) (gpustats:reading{hpc_job!="", GPU_I_ID=""})
            unless on (cluster, card) gpustats:reading{GPU_I_ID!=""}
          )

      # Jobs on one device split it equally, so sums over shares count a shared device once.
      - record: gpustats:device:share
        expr: |
          gpustats:device:fraction / ignoring (hpc_job) group_left () count without (hpc_job) (gpustats:device:fraction)

      # A partitioned AMD card has its activity on partition 0.
      - record: gpustats:card:activity
        expr: avg by (card) (gpustats:reading{field="utilization", GPU_I_ID="0"})

      # Unless the other partitions have figures of their own, that is the work of the ones that jobs hold.
      - record: gpustats:partition:utilization
        expr: |
          (
            avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="utilization", GPU_I_ID!=""})
            and on (card) gpustats:reading{field="utilization", GPU_I_ID!="", GPU_I_ID!="0"} > 0
          )
          or group without () (gpustats:device:share{GPU_I_ID!=""}) * on (card) group_left () (
            gpustats:card:activity / sum by (card) (gpustats:device:share{GPU_I_ID!=""}) <= 105
            or gpustats:card:activity
          )

      - record: gpustats:device:utilization
        expr: |
          clamp_max(
            avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="utilization", GPU_I_ID=""})
            or gpustats:partition:utilization
            or 100 * avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="engine"}),
            100
          ) and gpustats:device:share

      - record: gpustats:device:memory_total_bytes
        expr: |
          2^20 * (
            avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="used"})
            + avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="free"})
            or avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="total"})
          ) > 0 and gpustats:device:share

      - record: gpustats:device:memory_pct
        expr: |
          clamp_max(
            100 * 2^20 * avg by (cluster, hpc_job, card, GPU_I_ID) (gpustats:reading{field="used"})
            / gpustats:device:memory_total_bytes <= 105,
            100
          )

      # Means are weighted by share, over the devices that have the reading.
      # Rounding removes the floating-point error that would put exactly 30% under 30%.
      - record: job:gpu_utilization:current_avg
        expr: |
          round(
            sum by (cluster, hpc_job) (gpustats:device:share * gpustats:device:utilization)
            / sum by (cluster, hpc_job) (gpustats:device:share and gpustats:device:utilization),
            0.0001
          )

      - record: job:gpu_utilization:current_p95
        expr: round(quantile by (cluster, hpc_job) (0.95, gpustats:device:utilization), 0.0001)

      - record: job:gpu_underutilized:bool
        expr: job:gpu_utilization:current_avg < bool 30

      - record: job:gpu_count:current
        expr: count by (cluster, hpc_job) (gpustats:device:share) and job:gpu_utilization:current_avg

      - record: job:gpu_memory:current_avg_pct
        expr: |
          round(
            sum by (cluster, hpc_job) (gpustats:device:share * gpustats:device:memory_pct)
            / sum by (cluster, hpc_job) (gpustats:device:share and gpustats:device:memory_pct),
            0.0001
          )

      - record: job:gpu_memory:current_max_pct
        expr: round(max by (cluster, hpc_job) (gpustats:device:memory_pct), 0.0001)

      - record: job:gpu_memory:current_used_bytes
        expr: round(sum by (cluster, hpc_job) (gpustats:device:memory_total_bytes * gpustats:device:memory_pct / 100))

      - record: job:gpu_memory:current_total_bytes
        expr: sum by (cluster, hpc_job) (gpustats:device:memory_total_bytes and gpustats:device:memory_pct)

      # Cluster series cover the devices that jobs hold.
      - record: cluster:gpu_utilization:current_avg
        expr: |
          round(
            sum by (cluster) (gpustats:device:share * gpustats:device:utilization)
            / sum by (cluster) (gpustats:device:share and gpustats:device:utilization),
            0.0001
          )

      - record: cluster:gpu_utilization:current_p95
        expr: round(quantile by (cluster) (0.95, avg without (hpc_job) (gpustats:device:utilization)), 0.0001)

      - record: cluster:gpu_memory:current_avg_pct
        expr: |
          round(
            sum by (cluster) (gpustats:device:share * gpustats:device:memory_pct)
            / sum by (cluster) (gpustats:device:share and gpustats:device:memory_pct),
            0.0001
          )

      - record: cluster:gpu_count:total
        expr: count by (cluster) (group without (hpc_job) (gpustats:device:share))

      - record: cluster:underutilized_jobs:count
        expr: sum by (cluster) (job:gpu_underutilized:bool)

  # These read up to a month of samples, so they run less often: just inside Prometheus's 5-minute lookback.
  - name: dcgm_job_history
    interval: 4m
    rules:
      - record: job:gpu_utilization:1d_avg
        expr: avg_over_time(job:gpu_utilization:current_avg[1d]) and job:gpu_utilization:current_avg

      - record: job:gpu_utilization:7d_avg
        expr: avg_over_time(job:gpu_utilization:current_avg[7d]) and job:gpu_utilization:current_avg

      - record: job:gpu_utilization:30d_avg
        expr: avg_over_time(job:gpu_utilization:current_avg[30d]) and job:gpu_utilization:current_avg
