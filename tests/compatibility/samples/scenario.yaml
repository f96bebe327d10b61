schemaVersion: 1
name: sample
description: Two short jobs, without Joulie and with it.
seed: 3
seeds: 2
duration: 3s
drain: 2m
cluster:
  timing: dev
  nodes:
    - {node_name: gpu, profile: nvidia-l40s-4gpu}
    - {node_name_prefix: cpu, replicas: 1, cpu: AMD EPYC 9654, cpu_sockets: 2, cpu_cores: 192, memory_gib: 384}
facility: {ambientC: 15, amplitudeC: 2, periodH: 24}
joulie:
  set: {RECONCILE_INTERVAL: 1s}
workload:
  jobs:
    - {name: infer, class: performance, requests: {cpu: 4, memory: 8Gi}, gpus: {count: 1}, runtime: 2s}
    - {name: etl, requests: {cpu: 8}, workClass: {cpu: cpu.memory_bound}, runtime: 2s}
variants:
  - {name: none, joulie: {enabled: false}}
  - {name: static, joulie: {set: {POLICY_TYPE: static_partition}}}
compare:
  - {name: energy, variant: static, reference: none, metric: energy.total}
assertions:
  - {name: done, type: jobs, expect: {completed: 2}}
  - {name: free, type: energy, variants: [static], expect: "< 1 J", severity: warn}
