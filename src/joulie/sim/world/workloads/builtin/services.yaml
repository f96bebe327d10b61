schemaVersion: 1
name: services
description: Services on 60 two-socket nodes of three generations.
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
    - node_name_prefix: xeon-6338
      replicas: 20
      zones: [a, b, c]
      cpu: Intel Xeon Gold 6338
      cpu_sockets: 2
      cpu_cores: 64
      memory_gib: 512
    - node_name_prefix: epyc-7763
      replicas: 20
      zones: [c, a, b]
      cpu: AMD EPYC 7763
      cpu_sockets: 2
      cpu_cores: 128
      memory_gib: 1024
    - node_name_prefix: epyc-9654
      replicas: 20
      zones: [b, c, a]
      cpu: AMD EPYC 9654
      cpu_sockets: 2
      cpu_cores: 192
      memory_gib: 1536
