schemaVersion: 1
name: oversubscribed
description: >-
  Six racks of two nodes with 8 H100 SXM, whose nameplate is 30 % above each rack's budget
  and 32 % above the row's.
seed: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    synthetic: {load: 0.7, performanceFraction: 0.25, dailySwing: 0.35, burstFraction: 0.1, burstsPerDay: 4}
cluster:
  nodes:
    - &rack
      node_name_prefix: a
      labels: {joulie.io/rack: a}
      replicas: 2
      cpu: Intel Xeon Gold 6530
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1024
      product: NVIDIA H100 SXM
      gpu_count: 8
    - {<<: *rack, node_name_prefix: b, labels: {joulie.io/rack: b}}
    - {<<: *rack, node_name_prefix: c, labels: {joulie.io/rack: c}}
    - {<<: *rack, node_name_prefix: d, labels: {joulie.io/rack: d}}
    - {<<: *rack, node_name_prefix: e, labels: {joulie.io/rack: e}}
    - {<<: *rack, node_name_prefix: f, labels: {joulie.io/rack: f}}
# A node's nameplate is 7,393 W: 6,140 W of processors, and the catalogue's 1,253 W beside them.
budgets:
  - {name: rack-a, nodeSelector: {matchLabels: {joulie.io/rack: a}}, limitWatts: 11370}
  - {name: rack-b, nodeSelector: {matchLabels: {joulie.io/rack: b}}, limitWatts: 11370}
  - {name: rack-c, nodeSelector: {matchLabels: {joulie.io/rack: c}}, limitWatts: 11370}
  - {name: rack-d, nodeSelector: {matchLabels: {joulie.io/rack: d}}, limitWatts: 11370}
  - {name: rack-e, nodeSelector: {matchLabels: {joulie.io/rack: e}}, limitWatts: 11370}
  - {name: rack-f, nodeSelector: {matchLabels: {joulie.io/rack: f}}, limitWatts: 11370}
  - {name: row, nodeSelector: {}, limitWatts: 67200}
