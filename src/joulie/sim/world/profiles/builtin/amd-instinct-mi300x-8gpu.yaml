schemaVersion: 1
name: amd-instinct-mi300x-8gpu
extends: amd-epyc-2s-energy-only
description: Eight MI300X on two EPYC 9654.
sources:
  mi300x: {kind: published, ref: AMD data sheet of the Instinct MI300X}
node:
  taints: [{key: amd.com/gpu, effect: NoSchedule}]
  labels:
    amd:
      src: "assumed:as AMD's node labeller spells it"
      values: {amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM, amd.com/gpu.device-id: "74a1"}
gpus:
  src: "published:mi300x"
  vendor: amd
  count: 8
  product: AMD Instinct MI300X
  pci: {src: "published:linux", class: "0x120000", vendor: "0x1002", device: "0x74a1"}
  limits: {minW: {v: 0, src: "published:linux"}, maxW: 750}
  memoryMiB: 196608
  gfxVersion: gfx942
  vbiosVersion: {v: 113-M3000100-102, src: "assumed:only its form matters"}
  powerSensor: {v: input, src: "published:linux"}
  partitionNodes: {v: 7, src: "published:linux"}
  dpm:
    src: "published:linux"
    levels: {accept: [auto, manual, perf_determinism]}
    od: {enabled: true}
    tables:
      src: "assumed:from the rated clocks"
      sclk: {minMHz: 500, maxMHz: 2100}
      mclk: [900, 1100, 1200, 1300]
      fclk: [1200, 1400, 1600, 1800]
      socclk: [888, 1000, 1143]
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
