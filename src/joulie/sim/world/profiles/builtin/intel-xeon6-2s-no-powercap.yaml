schemaVersion: 1
name: intel-xeon6-2s-no-powercap
description: Two Xeon 6787P under a kernel that shows no RAPL zone.
sources:
  ark-6787p: {kind: published, ref: Intel ARK 241844}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
node:
  capacity: {memoryKi: {v: 1056000000, src: "assumed:a usual fitting"}}
cpu:
  src: "published:ark-6787p"
  vendorID: GenuineIntel
  modelName: Intel(R) Xeon(R) 6787P
  family: {v: 6, src: "published:linux"}
  model: {v: 173, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 86
  threadsPerCore: 2
  cpuMHz: 2000
cpufreq:
  src: "published:linux"
  driver: intel_pstate
  driverMode: active
  governor: powersave
  availableGovernors: performance powersave
  cpuinfoMinKHz: {v: 800000, src: "assumed:usual for its generation"}
  baseKHz: {v: 2000000, src: "published:ark-6787p"}
  cpuinfoMaxKHz: {v: 3800000, src: "published:ark-6787p"}
  boost: true
  boostScope: no-turbo
  hwp: true
  epp:
    available: default performance balance_performance balance_power power
    default: balance_performance
