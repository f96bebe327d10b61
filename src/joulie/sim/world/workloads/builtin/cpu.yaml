schemaVersion: 1
name: cpu
description: 40 two-socket CPU nodes of three models.
seed: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    synthetic: {load: 0.62, performanceFraction: 0.25, dailySwing: 0.35, burstFraction: 0.1, burstsPerDay: 4}
cluster:
  nodes:
    - node_name_prefix: epyc-9965
      replicas: 10
      cpu: AMD EPYC 9965
      cpu_sockets: 2
      cpu_cores: 384
      memory_gib: 1536
    - node_name_prefix: epyc-9375f
      replicas: 10
      cpu: AMD EPYC 9375F
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 768
    - node_name_prefix: epyc-9655
      replicas: 20
      cpu: AMD EPYC 9655
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
