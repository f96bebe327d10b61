schemaVersion: 1
name: ampere-altra-2s
description: Two Ampere Altra Q80-30, measured through hwmon and without a power limit.
sources:
  catalogue: {kind: corpus, ref: "github.com/felixsteinke/cpu-spec-dataset, dataset/ampere-cpus.csv"}
  linux: {kind: published, ref: "Linux: the xgene-hwmon driver"}
node:
  capacity: {memoryKi: {v: 528000000, src: "assumed:a usual fitting"}}
cpu:
  src: "corpus:catalogue"
  vendorID: ARM
  modelName: Ampere Altra Q80-30
  arm: {src: "assumed:a Neoverse N1", implementer: 0x41, part: 0xd0c}
  sockets: {v: 2, src: "assumed:the larger server"}
  coresPerSocket: 80
  cpuMHz: 3000
  powerSensors: {v: apm_xgene, src: "published:linux"}
cpufreq:
  src: "assumed:usual for an Arm server"
  driver: cppc_cpufreq
  governor: schedutil
  availableGovernors: conservative ondemand userspace powersave performance schedutil
  cpuinfoMinKHz: 1000000
  cpuinfoMaxKHz: {v: 3000000, src: "corpus:catalogue"}
