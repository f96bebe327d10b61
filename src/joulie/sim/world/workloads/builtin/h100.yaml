schemaVersion: 1
name: h100
description: 33 nodes of 8 H100 NVL, and 8 CPU nodes.
seed: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    synthetic: {load: 0.62, performanceFraction: 0.25, dailySwing: 0.35, burstFraction: 0.1, burstsPerDay: 4}
cluster:
  nodes:
    - node_name_prefix: h100-nvl
      replicas: 33
      cpu: AMD EPYC 9654
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
      product: NVIDIA H100 NVL
      gpu_count: 8
    - node_name_prefix: epyc-9965
      replicas: 2
      cpu: AMD EPYC 9965
      cpu_sockets: 2
      cpu_cores: 384
      memory_gib: 1536
    - node_name_prefix: epyc-9375f
      replicas: 2
      cpu: AMD EPYC 9375F
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 768
    - node_name_prefix: epyc-9655
      replicas: 4
      cpu: AMD EPYC 9655
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
