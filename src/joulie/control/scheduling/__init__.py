"""kube-scheduler's filters, applied to the managed nodes as if they were all awake.

`pending` groups the waiting pods into batches, and a `snapshot` places those on nodes. It reads
their `claims` on volumes and `devices`, and their `inter_pod` rules. Where kube-scheduler
disagrees, `retries` tries other nodes.
"""
