"""kube-scheduler's filters, applied to the managed nodes as if they were all awake.

`pending` groups the waiting pods into batches, and a `snapshot` places those on nodes. It reads
their `claims` on volumes and `devices`, and their `inter_pod` rules. Where kube-scheduler
disagrees, `retries` tries other nodes.

A node that is wrongly offered costs a boot, but one that is wrongly refused can strand a pod. So
whatever is not read admits every node: a claim's size, modes and selector, attach limits, storage
capacity, the room kept for a preempting pod, and the scheduler's own profiles and extenders.
"""
