schemaVersion: 1
name: amd-epyc-2s-hsmp
description: Two EPYC 9655, capped through the hwmon devices of HSMP.
sources:
  amd-9655: {kind: published, ref: AMD product page of the EPYC 9655}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
node:
  capacity: {memoryKi: {v: 1584000000, src: "assumed:a usual fitting"}}
cpu:
  src: "published:amd-9655"
  vendorID: AuthenticAMD
  modelName: AMD EPYC 9655 96-Core Processor
  family: {v: 26, src: "published:linux"}
  model: {v: 2, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 96
  threadsPerCore: 2
  cpuMHz: 2600
powercap:
  src: "published:linux"
  controlTypes:
    - name: intel-rapl
      zones:
        - nameFormat: package-%d
          repeat: per-package
          energyUnitNJ: 15258
          children: [{nameFormat: core, energyUnitNJ: 15258}]
hsmp: {src: "published:amd-9655", capMaxUW: 400000000, capDefaultUW: 400000000}
cpufreq:
  src: "published:linux"
  driver: amd-pstate-epp
  driverMode: active
  governor: performance
  availableGovernors: performance powersave
  cpuinfoMinKHz: {v: 1500000, src: "assumed:as on an EPYC 9654"}
  baseKHz: {v: 2600000, src: "published:amd-9655"}
  cpuinfoMaxKHz: {v: 4500000, src: "published:amd-9655"}
  boost: true
  boostScope: per-cpu
  epp:
    available: default performance balance_performance balance_power power
    default: performance
