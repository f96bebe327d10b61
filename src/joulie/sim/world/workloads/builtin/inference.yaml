schemaVersion: 1
name: inference
description: Inference services on 33 tainted nodes of 8 H100 NVL, and other services on 8 CPU nodes.
seed: 1
duration: 168h
facility: {ambientC: 22, amplitudeC: 8, periodH: 24}
workload:
  generate:
    services:
      load: 0.55
      performanceFraction: 0.25
      autoscaledFraction: 0.5
      immovableFraction: 0.03
      signalFraction: 0.5
cluster:
  nodes:
    - node_name_prefix: h100-nvl
      replicas: 33
      zones: [a, b, c]
      cpu: AMD EPYC 9654
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
      product: NVIDIA H100 NVL
      gpu_count: 8
      taints: ["nvidia.com/gpu=present:NoSchedule"]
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
