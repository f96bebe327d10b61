schemaVersion: 1
name: amd-radeon-pro-w7900-4gpu
extends: amd-epyc-9534-2s-energy-only
description: Four Radeon Pro W7900, whose driver pins the limit, on two EPYC 9534.
sources:
  w7900: {kind: published, ref: AMD product page of the Radeon Pro W7900}
node:
  taints: [{key: amd.com/gpu, effect: NoSchedule}]
  labels:
    amd:
      src: "assumed:as AMD's node labeller spells it"
      values: {amd.com/gpu.product-name: AMD_Radeon_PRO_W7900, amd.com/gpu.device-id: "7448"}
gpus:
  src: "published:w7900"
  vendor: amd
  count: {v: 4, src: "assumed:a usual server"}
  product: AMD Radeon Pro W7900
  pci: {src: "published:linux", class: "0x030000", vendor: "0x1002", device: "0x7448"}
  limits: {src: "measured:dump", minW: 241, maxW: 241}
  memoryMiB: 49152
  gfxVersion: gfx1100
  vbiosVersion: {v: 113-D7070100-100, src: "assumed:only its form matters"}
  powerSensor: {v: average, src: "published:linux"}
  dpm:
    src: "published:linux"
    levels:
      accept: [auto, low, high, manual, profile_standard, profile_min_sclk, profile_min_mclk, profile_peak]
    powerProfiles:
      modes: [BOOTUP_DEFAULT, 3D_FULL_SCREEN, POWER_SAVING, VIDEO, VR, COMPUTE, CUSTOM]
      default: BOOTUP_DEFAULT
    tables:
      src: "assumed:usual for Navi 31"
      sclk: {minMHz: 500, maxMHz: 3000}
      mclk: {v: [96, 456, 772, 1124], src: "measured:dump"}
      fclk: [601, 1000, 1600, 2301]
      socclk: [500, 1500]
      pcie: ["2.5GT/s, x1", "16.0GT/s, x16"]
  tools:
    - name: rocm-smi
      variant: current
      src: "assumed:what the dynamic loader and the tool say"
      requires: &python
        - {paths: [/usr/bin/env], exit: 127}
        - paths: [/usr/bin/python3, /usr/local/bin/python3]
          exit: 127
          stderr: "/usr/bin/env: 'python3': No such file or directory"
    - {name: amd-smi, variant: "7.2", src: "assumed:what the dynamic loader and the tool say", requires: *python}
