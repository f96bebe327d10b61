schemaVersion: 1
name: mixed-5k
description: The mixed fleet scaled to 5,000 nodes. One seed, because it has over a million jobs.
seed: 1
seeds: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    synthetic: {load: 0.62, performanceFraction: 0.25, dailySwing: 0.35, burstFraction: 0.1, burstsPerDay: 4}
cluster:
  nodes:
    - node_name_prefix: h100-nvl
      replicas: 1463
      cpu: AMD EPYC 9654
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
      product: NVIDIA H100 NVL
      gpu_count: 8
    - node_name_prefix: h100-sxm
      replicas: 732
      cpu: Intel Xeon Gold 6530
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 1024
      product: NVIDIA H100 80GB HBM3
      gpu_count: 4
    - node_name_prefix: l40s
      replicas: 854
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1536
      product: NVIDIA L40S
      gpu_count: 4
    - node_name_prefix: mi300x
      replicas: 244
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1536
      product: AMD Instinct MI300X
      gpu_count: 8
    - node_name_prefix: w7900
      replicas: 732
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 768
      product: AMD Radeon Pro W7900
      gpu_count: 4
    - node_name_prefix: epyc-9965
      replicas: 244
      cpu: AMD EPYC 9965
      cpu_sockets: 2
      cpu_cores: 384
      memory_gib: 1536
    - node_name_prefix: epyc-9375f
      replicas: 244
      cpu: AMD EPYC 9375F
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 768
    - node_name_prefix: epyc-9655
      replicas: 487
      cpu: AMD EPYC 9655
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
