catalogVersion: v1
curves:
  gpuClock: [[50, 0.55, 0.35], [100, 1, 1]]
  gpuCap: [1.2, 1.7]
  cpuPowerExponent: 2.1
  cpuPowerByLoad: [0.2, 0.5, 0.9]
host: {perSocketW: 12, perGpuW: 25, perGiBW: 0.2, shareOfProcessors: 0.1}
cpuModels:
  LAB_CPU:
    aliases: [Lab(R) 48-Core CPU @ 2.20GHz]
    official: {vendor: amd, baseGHz: 2.2, boostGHz: 3.6, tdpW: 200, cTdpRangeW: [180, 240], driverFamily: amd-pstate}
    efficiency: {cores: 48, workPerClock: 1.25, powerByLoad: [0.1, 0.6, 0.95]}
gpuModels:
  LAB_GPU:
    aliases: [Lab Accelerator 80GB]
    official: {vendor: nvidia, minBoardPowerW: 150, maxBoardPowerW: 450}
    efficiency: {halfPrecisionTflops: 600, memoryGBps: 2500, idleW: 45}
