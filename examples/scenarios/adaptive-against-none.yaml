schemaVersion: 1
name: adaptive-against-none
description: The same work on emulated machines, without Joulie and under adaptive with sleep.
duration: 9m
drain: 5m
cluster: {spec: clusters/hall.yaml}
# Replay reads these too. The timers are short so that a node can sleep and wake within the run; a
# shutdown and a boot take their usual 1 and 5 minutes.
joulie:
  set:
    RECONCILE_INTERVAL: 5s
    agent.env.RECONCILE_INTERVAL: 5s
    PROMETHEUS_RATE_WINDOW: 30s
    BURST_WINDOW: 30s
    SLEEP_AFTER: 30s
    SLEEP_RECHECK: 5s
    SLEEP_MAX_PCT_PER_MINUTE: 50
workload:
  jobs:
    # It is never slowed and ends last, so every run covers the same span, in replay too.
    - name: serve
      class: performance
      requests: {cpu: 8, memory: 32Gi}
      gpus: {count: 1}
      runtime: 9m
    - name: infer
      class: performance
      count: 24
      every: 20s
      requests: {cpu: 8, memory: 32Gi}
      gpus: {count: 1}
      runtime: 50s
    # All at once, as on a cluster that is already running.
    - name: train
      count: 4
      requests: {cpu: 16, memory: 64Gi}
      gpus: {count: 2}
      workClass: {gpu: gpu.compute_bound}
      runtime: 7m
    # The second finds both of its nodes off, and has to wait for a boot.
    - name: etl
      count: 2
      every: 160s
      requests: {cpu: 48, memory: 64Gi}
      nodeSelector: {pool: etl}
      runtime: 30s
variants:
  - {name: none, joulie: {enabled: false}}
  - name: adaptive
    joulie:
      set:
        POLICY_TYPE: adaptive
        ADAPTIVE_SLEEP: true
        ADAPTIVE_CONSOLIDATE: true
        GOVERNOR_CONTROL: gpu
        GOVERNOR_WRITES: true
compare:
  - {name: energy, variant: adaptive, reference: none, metric: energy.total, expect: "< 0.9"}
  - {name: fast-work, variant: adaptive, reference: none, metric: class.performance.slowdown.p95, expect: "<= 1.02"}
  - {name: batch-work, variant: adaptive, reference: none, metric: class.standard.slowdown.p95, expect: "<= 1.1"}
assertions:
  - name: slept
    type: promql
    query: count(max_over_time(joulie_node_sleep_phase{phase="asleep"}[1h]))
    expect: ">= 2"
    variants: [adaptive]
  - {name: woken, type: latency, workload: etl, metric: queueWait, quantile: max, expect: ">= 5m", variants: [adaptive]}
capture:
  interval: 5s
  prometheus:
    - {name: joulie.capture.it_power, query: joulie_sim_facility_it_power_watts}
    - {name: joulie.capture.sleep_phase, query: joulie_node_sleep_phase}
