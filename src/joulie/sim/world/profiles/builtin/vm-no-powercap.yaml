schemaVersion: 1
name: vm-no-powercap
description: A guest with eight virtual CPUs, and nothing to measure or cap.
node:
  capacity: {memoryKi: {v: 32000000, src: "assumed:a usual fitting"}}
cpu:
  src: "assumed:a small guest of a Xeon Silver 4216"
  vendorID: GenuineIntel
  modelName: Intel(R) Xeon(R) Silver 4216 CPU @ 2.10GHz
  family: 6
  model: 85
  sockets: 8
  coresPerSocket: 1
  cpuMHz: 2100
  hypervisor: true
  oneSocketPerVCPU: true
