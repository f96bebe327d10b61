schemaVersion: 1
name: nvidia-h100-sxm-8gpu
extends: intel-xeon-2s-rapl
description: Eight H100 SXM on two Xeon 8260.
sources:
  h100: {kind: published, ref: NVIDIA product page of the H100}
  captures: {kind: corpus, ref: the nvidia-smi captures of nvidia_gpu_exporter}
node:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
gpus:
  src: "published:h100"
  vendor: nvidia
  count: {v: 8, src: "assumed:a usual server"}
  product: NVIDIA H100 80GB HBM3
  pci: {class: "0x030200", vendor: "0x10de", device: "0x2330"}
  labeller: gfd
  limits: {minW: 200, maxW: 700}
  memoryMiB: {v: 81559, src: "corpus:captures"}
  architecture: hopper
  computeCapability: "9.0"
  migCapable: true
  persistenceMode: {v: enabled, src: "corpus:captures"}
  clocks:
    src: "corpus:captures"
    sm: {minMHz: 345, maxMHz: 1980}
    mem: {minMHz: 2619, maxMHz: 2619, runtimeLock: false}
    idlePState: P0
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
