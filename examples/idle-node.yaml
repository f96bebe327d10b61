# One idle emulated machine on which to try `joulie selftest`.
# See docs/guides/check-hardware.md.
apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata:
  name: idle-node
spec:
  pools:
    - {name: idle, profile: intel-flex-170-4gpu, count: 1}
