schemaVersion: 1
name: intel-xeon-2s-rapl
description: Two Xeon Platinum 8260, capped through RAPL.
sources:
  ark-8260: {kind: published, ref: Intel ARK 192474}
  linux: {kind: published, ref: "Linux 6.12: the RAPL, cpufreq and hwmon drivers"}
  capture: {kind: corpus, ref: a powercap capture of a Xeon 8260 as reported by Joulie (Go)}
node:
  capacity: {memoryKi: {v: 791917286, src: "assumed:a usual fitting"}}
cpu:
  src: "published:ark-8260"
  vendorID: GenuineIntel
  modelName: Intel(R) Xeon(R) Platinum 8260 CPU @ 2.40GHz
  family: {v: 6, src: "published:linux"}
  model: {v: 85, src: "published:linux"}
  sockets: {v: 2, src: "assumed:the usual server"}
  coresPerSocket: 24
  threadsPerCore: 2
  cpuMHz: 2400
powercap:
  src: "corpus:capture"
  controlTypes:
    - name: intel-rapl
      zones:
        - nameFormat: package-%d
          repeat: per-package
          enabled: true
          energyUnitNJ: 61035
          powerUnitUW: 125000
          constraints:
            - {name: long_term, powerLimitUW: 165000000, maxPowerUW: 165000000, timeWindowUS: 999424}
            - {name: short_term, powerLimitUW: 198000000, maxPowerUW: 413000000, timeWindowUS: 976}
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
  baseKHz: {v: 2400000, src: "published:ark-8260"}
  cpuinfoMaxKHz: {v: 3900000, src: "published:ark-8260"}
  boost: true
  boostScope: no-turbo
  hwp: true
  epp:
    available: default performance balance_performance balance_power power
    default: balance_performance
