schemaVersion: 1
name: intel-xeon-2s-psys
description: Two Xeon Gold 6530, with a platform zone between the two packages.
sources:
  ark-6530: {kind: published, ref: Intel ARK 237249}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
node:
  capacity: {memoryKi: {v: 528000000, src: "assumed:a usual fitting"}}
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
        - nameFormat: psys
          energyUnitNJ: 1000000000
          limitBits: 17
          constraints: [{name: long_term, powerLimitUW: 0}, {name: short_term, powerLimitUW: 0}]
cpufreq:
  src: "published:linux"
  driver: intel_pstate
  driverMode: active
  governor: powersave
  availableGovernors: performance powersave
  cpuinfoMinKHz: {v: 800000, src: "assumed:usual for its generation"}
  baseKHz: {v: 2100000, src: "published:ark-6530"}
  cpuinfoMaxKHz: {v: 4000000, src: "published:ark-6530"}
  boost: true
  boostScope: no-turbo
  hwp: true
  epp:
    available: default performance balance_performance balance_power power
    default: balance_performance
