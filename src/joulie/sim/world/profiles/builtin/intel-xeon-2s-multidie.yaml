schemaVersion: 1
name: intel-xeon-2s-multidie
description: Two Xeon Platinum 9282, with a RAPL zone for each of their two dies.
sources:
  ark-9282: {kind: published, ref: Intel ARK 194146}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
node:
  capacity: {memoryKi: {v: 790000000, src: "assumed:a usual fitting"}}
cpu:
  src: "published:ark-9282"
  vendorID: GenuineIntel
  modelName: Intel(R) Xeon(R) Platinum 9282 CPU @ 2.60GHz
  family: {v: 6, src: "published:linux"}
  model: {v: 85, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 56
  threadsPerCore: 2
  cpuMHz: 2600
  diesPerPackage: 2
powercap:
  src: "assumed:the rated power, with the units and ratios of a Xeon 8260"
  controlTypes:
    - name: intel-rapl
      zones:
        - nameFormat: package-%d-die-%d
          repeat: per-die
          enabled: true
          energyUnitNJ: 61035
          powerUnitUW: 125000
          constraints:
            - {name: long_term, powerLimitUW: 200000000, maxPowerUW: 200000000, timeWindowUS: 999424}
            - {name: short_term, powerLimitUW: 240000000, maxPowerUW: 500000000, timeWindowUS: 976}
          children:
            - nameFormat: dram
              energyUnitNJ: 15300
              constraints: [{name: long_term, powerLimitUW: 0, timeWindowUS: 976, rejectWrites: disabled}]
cpufreq:
  src: "published:linux"
  driver: intel_pstate
  driverMode: active
  governor: powersave
  availableGovernors: performance powersave
  cpuinfoMinKHz: {v: 1000000, src: "assumed:usual for its generation"}
  baseKHz: {v: 2600000, src: "published:ark-9282"}
  cpuinfoMaxKHz: {v: 3800000, src: "published:ark-9282"}
  boost: true
  boostScope: no-turbo
  hwp: true
  epp:
    available: default performance balance_performance balance_power power
    default: balance_performance
