schemaVersion: 1
name: intel-flex-170-4gpu
extends: intel-xeon-6530-2s-rapl
description: Four Data Center GPU Flex 170 under i915, on two Xeon 6530.
sources:
  ark-flex: {kind: published, ref: Intel ARK 230019}
node:
  labels:
    intel:
      src: "assumed:as the rules of Intel's device plugin spell it"
      values:
        intel.feature.node.kubernetes.io/gpu: "true"
        gpu.intel.com/product: Flex_170
        gpu.intel.com/device.count: "4"
gpus:
  src: "published:ark-flex"
  vendor: intel
  count: {v: 4, src: "assumed:a usual server"}
  product: Intel Data Center GPU Flex 170
  pci: {class: "0x038000", vendor: "0x8086", device: "0x56c0"}
  limits: {minW: {v: 40, src: "assumed:a little above idle"}, maxW: 150}
  memoryMiB: 16384
  intel: {src: "published:linux", driver: i915}
