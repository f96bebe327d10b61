schemaVersion: 1
name: amd-epyc-9534-2s-energy-only
extends: amd-epyc-2s-energy-only
description: Two EPYC 9534 that RAPL can measure but not cap.
sources:
  amd-9534: {kind: published, ref: AMD product page of the EPYC 9534}
cpu:
  src: "published:amd-9534"
  modelName: AMD EPYC 9534 64-Core Processor
  coresPerSocket: 64
  cpuMHz: 2450
cpufreq:
  src: "measured:dump"
  availableKHz: [2450000, 1900000, 1500000]
  cpuinfoMaxKHz: 3718066
