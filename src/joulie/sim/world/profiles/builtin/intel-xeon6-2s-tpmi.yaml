schemaVersion: 1
name: intel-xeon6-2s-tpmi
extends: intel-xeon6-2s-no-powercap
description: Two Xeon 6787P with RAPL through TPMI, a peak limit and a platform zone.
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
          limitBits: 18
          constraints:
            - {name: long_term, powerLimitUW: 350000000, maxPowerUW: 350000000, timeWindowUS: 999424}
            - {name: short_term, powerLimitUW: 420000000, maxPowerUW: 875000000, timeWindowUS: 976}
            - {name: peak_power, powerLimitUW: 840000000, maxPowerUW: 1750000000}
          children:
            - nameFormat: dram
              energyUnitNJ: 61035
              constraints: [{name: long_term, powerLimitUW: 0, timeWindowUS: 976, rejectWrites: disabled}]
        - nameFormat: psys
          energyUnitNJ: 1000000000
          limitBits: 18
          constraints: [{name: long_term, powerLimitUW: 0}, {name: short_term, powerLimitUW: 0}]
