schemaVersion: 1
name: production
description: Services and batch jobs on 33 tainted GPU nodes of five models, and 8 CPU nodes.
seed: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    services:
      load: 0.3
      performanceFraction: 0.25
      autoscaledFraction: 0.5
      immovableFraction: 0.03
      signalFraction: 0.5
    synthetic:
      load: 0.3
      performanceFraction: 0.25
      gangFraction: 0.3
      signalFraction: 0.25
      namesGpuModel: true
      # The stock scheduler spreads services over every node, so no pod would find a whole one.
      maxNodeShare: 0.5
cluster:
  nodes:
    - node_name_prefix: h100-nvl
      replicas: 12
      zones: [a, b, c]
      cpu: AMD EPYC 9654
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
      product: NVIDIA H100 NVL
      gpu_count: 8
      taints: ["nvidia.com/gpu=present:NoSchedule"]
    - node_name_prefix: h100-sxm
      replicas: 6
      zones: [a, b, c]
      cpu: Intel Xeon Gold 6530
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 1024
      product: NVIDIA H100 80GB HBM3
      gpu_count: 4
      taints: ["nvidia.com/gpu=present:NoSchedule"]
    - node_name_prefix: l40s
      replicas: 7
      zones: [a, b, c]
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1536
      product: NVIDIA L40S
      gpu_count: 4
      taints: ["nvidia.com/gpu=present:NoSchedule"]
    - node_name_prefix: mi300x
      replicas: 2
      zones: [b, c, a]
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1536
      product: AMD Instinct MI300X
      gpu_count: 8
      taints: ["amd.com/gpu=present:NoSchedule"]
    - node_name_prefix: w7900
      replicas: 6
      zones: [a, b, c]
      cpu: AMD EPYC 9534
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 768
      product: AMD Radeon Pro W7900
      gpu_count: 4
      taints: ["amd.com/gpu=present:NoSchedule"]
    - node_name_prefix: epyc-9965
      replicas: 2
      zones: [a, b, c]
      cpu: AMD EPYC 9965
      cpu_sockets: 2
      cpu_cores: 384
      memory_gib: 1536
    - node_name_prefix: epyc-9375f
      replicas: 2
      zones: [c, a, b]
      cpu: AMD EPYC 9375F
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 768
    - node_name_prefix: epyc-9655
      replicas: 4
      zones: [b, c, a]
      cpu: AMD EPYC 9655
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
