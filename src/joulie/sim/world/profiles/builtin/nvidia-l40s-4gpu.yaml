schemaVersion: 1
name: nvidia-l40s-4gpu
extends: amd-epyc-9534-2s-energy-only
description: Four L40S without persistence mode, on two EPYC 9534.
sources:
  brief: {kind: published, ref: NVIDIA product brief PB-11470-001}
  captures: {kind: corpus, ref: the nvidia-smi captures of nvidia_gpu_exporter}
node:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
gpus:
  src: "published:brief"
  vendor: nvidia
  count: {v: 4, src: "assumed:a usual server"}
  product: NVIDIA L40S
  pci: {class: "0x030200", vendor: "0x10de", device: "0x26b9"}
  labeller: gfd
  limits: {minW: 100, maxW: 350}
  memoryMiB: {v: 46068, src: "corpus:captures"}
  architecture: {v: ampere, src: "assumed:feature discovery names compute 8.x so"}
  computeCapability: "8.9"
  migCapable: false
  persistenceMode: {v: disabled, src: "corpus:captures"}
  clocks:
    src: "corpus:captures"
    sm: {minMHz: 210, maxMHz: 2520}
    mem: {minMHz: 405, maxMHz: 9001, runtimeLock: true}
    idlePState: P8
  tools:
    - name: nvidia-smi
      src: "assumed:what the dynamic loader and the tool say"
      requires:
        - {paths: [/lib64/ld-linux-x86-64.so.2], exit: 127}
        - paths: [/lib/x86_64-linux-gnu/libpthread.so.0, /usr/lib/x86_64-linux-gnu/libpthread.so.0, /lib64/libpthread.so.0, /usr/lib64/libpthread.so.0]
          exit: 127
          stderr: "nvidia-smi: error while loading shared libraries: libpthread.so.0: cannot open shared object file: No such file or directory"
        - paths: [/lib/x86_64-linux-gnu/libm.so.6, /usr/lib/x86_64-linux-gnu/libm.so.6, /lib64/libm.so.6, /usr/lib64/libm.so.6]
          exit: 127
          stderr: "nvidia-smi: error while loading shared libraries: libm.so.6: cannot open shared object file: No such file or directory"
        - paths: [/lib/x86_64-linux-gnu/libdl.so.2, /usr/lib/x86_64-linux-gnu/libdl.so.2, /lib64/libdl.so.2, /usr/lib64/libdl.so.2]
          exit: 127
          stderr: "nvidia-smi: error while loading shared libraries: libdl.so.2: cannot open shared object file: No such file or directory"
        - paths: [/lib/x86_64-linux-gnu/librt.so.1, /usr/lib/x86_64-linux-gnu/librt.so.1, /lib64/librt.so.1, /usr/lib64/librt.so.1]
          exit: 127
          stderr: "nvidia-smi: error while loading shared libraries: librt.so.1: cannot open shared object file: No such file or directory"
        - paths: [/lib/x86_64-linux-gnu/libc.so.6, /usr/lib/x86_64-linux-gnu/libc.so.6, /lib64/libc.so.6, /usr/lib64/libc.so.6]
          exit: 127
          stderr: "nvidia-smi: error while loading shared libraries: libc.so.6: cannot open shared object file: No such file or directory"
        - paths: [/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1, /usr/lib64/libnvidia-ml.so.1]
          exit: 12
          stderr: "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."
