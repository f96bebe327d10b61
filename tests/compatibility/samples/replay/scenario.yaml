schemaVersion: 1
name: sample
seeds: 2
duration: 1h
cluster:
  nodes:
    - {node_name: a, profile: intel-xeon-2s-rapl}
    - {node_name: b, profile: intel-xeon-2s-rapl}
workload:
  jobs:
    - {name: web, pods: 2, class: performance, requests: {cpu: 8}, runtime: 10m}
    - {name: batch, pods: 4, requests: {cpu: 16}, runtime: 30m}
    - {name: huge, requests: {cpu: 999}, runtime: 1m}
budgets:
  - {name: all, nodeSelector: {}, limitWatts: 5000}
joulie:
  set: {ADAPTIVE_MAX_SLOWDOWN: 5%}
