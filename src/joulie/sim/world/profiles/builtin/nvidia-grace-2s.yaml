schemaVersion: 1
name: nvidia-grace-2s
description: A Grace CPU Superchip, measured through four ACPI power meters for each socket.
sources:
  firmware: {kind: published, ref: "NVIDIA's UEFI firmware: the ACPI tables of the TH500"}
node:
  capacity: {memoryKi: {v: 490000000, src: "assumed:a usual fitting"}}
cpu:
  src: "assumed:as in the hardware catalogue"
  vendorID: ARM
  modelName: NVIDIA Grace
  arm: {src: "assumed:a Neoverse V2", implementer: 0x41, part: 0xd4f}
  sockets: 2
  coresPerSocket: 72
  cpuMHz: 3100
  powerSensors: {v: power_meter, src: "published:firmware"}
cpufreq:
  src: "assumed:usual for an Arm server"
  driver: cppc_cpufreq
  governor: performance
  availableGovernors: conservative ondemand userspace powersave performance schedutil
  cpuinfoMinKHz: 1000000
  cpuinfoMaxKHz: 3100000
