schemaVersion: 1
name: amd-epyc-2s-energy-only
description: Two EPYC 9654 that RAPL can measure but not cap.
sources:
  amd-9654: {kind: published, ref: AMD product page of the EPYC 9654}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
  dump: {kind: measured, ref: read-only dumps of such a server by the authors of Joulie (Go)}
node:
  capacity: {memoryKi: {v: 1584000000, src: "assumed:a usual fitting"}}
cpu:
  src: "published:amd-9654"
  vendorID: AuthenticAMD
  modelName: AMD EPYC 9654 96-Core Processor
  family: {v: 25, src: "published:linux"}
  model: {v: 17, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 96
  threadsPerCore: 2
  cpuMHz: 2400
powercap:
  src: "published:linux"
  controlTypes:
    - name: intel-rapl
      zones:
        - nameFormat: package-%d
          repeat: per-package
          energyUnitNJ: 15258
          children: [{nameFormat: core, energyUnitNJ: 15258}]
cpufreq:
  src: "measured:dump"
  driver: acpi-cpufreq
  governor: schedutil
  availableGovernors: {v: conservative ondemand userspace powersave performance schedutil, src: "published:linux"}
  availableKHz: [2400000, 1900000, 1500000]
  cpuinfoMinKHz: 1500000
  cpuinfoMaxKHz: 3707812
  boost: {v: true, src: "published:linux"}
  boostScope: {v: global, src: "published:linux"}
  tunables: {schedutil: {rate_limit_us: {v: 1000, src: "assumed:a usual setting"}}}
