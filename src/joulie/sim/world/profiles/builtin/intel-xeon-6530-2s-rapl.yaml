schemaVersion: 1
name: intel-xeon-6530-2s-rapl
description: Two Xeon Gold 6530 with RAPL, and intel_pstate in passive mode.
sources:
  ark-6530: {kind: published, ref: Intel ARK 237249}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
  dump: {kind: measured, ref: read-only dumps of such a server by the authors of Joulie (Go)}
node:
  capacity: {memoryKi: {v: 1073741824, src: "assumed:a usual fitting"}}
cpu:
  src: "published:ark-6530"
  vendorID: GenuineIntel
  modelName: INTEL(R) XEON(R) GOLD 6530
  family: {v: 6, src: "published:linux"}
  model: {v: 207, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 32
  threadsPerCore: 2
  cpuMHz: 2100
powercap:
  src: "assumed:the rated power, with the units and ratios of a Xeon 8260"
  controlTypes:
    - name: intel-rapl
      zones:
        - nameFormat: package-%d
          repeat: per-package
          enabled: true
          energyUnitNJ: 61035
          powerUnitUW: 125000
          constraints:
            - {name: long_term, powerLimitUW: 270000000, maxPowerUW: 270000000, timeWindowUS: 999424}
            - {name: short_term, powerLimitUW: 324000000, maxPowerUW: 675000000, timeWindowUS: 976}
          children:
            - nameFormat: dram
              energyUnitNJ: 61035
              constraints: [{name: long_term, powerLimitUW: 0, timeWindowUS: 976, rejectWrites: disabled}]
cpufreq:
  src: "measured:dump"
  driver: intel_cpufreq
  driverMode: passive
  governor: schedutil
  availableGovernors: {v: conservative ondemand userspace powersave performance schedutil, src: "published:linux"}
  cpuinfoMinKHz: 800000
  baseKHz: {v: 2100000, src: "published:ark-6530"}
  cpuinfoMaxKHz: 4000000
  boost: {v: true, src: "published:linux"}
  boostScope: {v: no-turbo, src: "published:linux"}
  tunables: {schedutil: {rate_limit_us: {v: 1000, src: "assumed:a usual setting"}}}
