-- Some hours of finished jobs, written straight into the ledger's tables: 400 users in 60 accounts on 512 nodes.
-- Jobs take 1 or 2 hours; one in 200 takes 30, so that some cross days.
CREATE TEMP TABLE made AS
SELECT n AS id, (1000 + n)::text AS raw_id, u, 1 + n % 4 AS gpus, (n * 37 % 100) / 100.0 AS use,
       'g' || n * 7 % 512 AS node, hours, first, first + hours * 3600 AS last
FROM generate_series(1, :jobs) AS n,
     LATERAL (SELECT abs(hashint4(n)) % 400 AS u, CASE WHEN n % 200 = 0 THEN 30 ELSE 1 + n % 2 END AS hours,
                     :start + (n::bigint * (:hours - 30) / :jobs) * 3600 AS first) AS more;

INSERT INTO gpustats_job (
  id, raw_id, display_id, cluster, label, name, "user", account, partition, qos, state, nodes, model,
  start, "end", closed_at, closed_waste, first_seen, last_seen, gpu_count, run_count,
  readings, device_seconds, gpu_seconds, held_seconds, allocated_seconds, memory_seconds, power_seconds,
  busy_seconds, memory_used_seconds, joules, idle_seconds, engine_seconds, min_utilization, max_utilization, max_memory,
  is_snapshot, is_shared, is_suspended, is_active, has_gaps)
SELECT id, raw_id, raw_id, 'hpc', '', 'train', 'user' || u, 'account' || u % 60, 'gpu', 'normal', 'COMPLETED',
       ',' || node || ',', 'NVIDIA A100-SXM4-80GB', first, last, last, s * (1 - use), first, last, gpus, 1,
       s / 30, s, s, s, s, s, s, s * use, s / 2, s * 300, 0, 0, 0, 100, 50, false, false, false, false, false
FROM made, LATERAL (SELECT gpus * hours * 3600 AS s) AS more;

INSERT INTO gpustats_measurement (
  id, job_id, run_id, raw_id, hour, first, last, cluster, node, model, sharers, spans, share, is_stale, is_allocated,
  readings, seen_seconds, device_seconds, gpu_seconds, memory_seconds, power_seconds,
  busy_seconds, memory_used_seconds, joules, idle_seconds, engine_seconds, min_utilization, max_utilization, max_memory)
SELECT row_number() OVER (), id, id, raw_id, hour, hour, hour + 3600, '', node, 'NVIDIA A100-SXM4-80GB', '',
       '[[0,3600000,["0"]]]', 1, false, true, s / 30, s, s, s, s, s, s * use, s / 2, s * 300, 0, 0, 0, 100, 50
FROM made, generate_series(first, last - 1, 3600) AS hour, LATERAL (SELECT gpus * 3600 AS s) AS more;

INSERT INTO gpustats_hold (job_id, run_id, start, "end", devices, cards, nodes, model, kind)
SELECT id, id, first, last, gpus, gpus, node, 'NVIDIA A100-SXM4-80GB', '' FROM made;

INSERT INTO job_gpu_metrics
SELECT raw_id, use * 100, 100, 0, 50, 50, gpus, 120, to_timestamp(first), to_timestamp(last), true FROM made;

UPDATE gpustats_state SET next_job_id = :jobs + 1;

VACUUM ANALYZE;
