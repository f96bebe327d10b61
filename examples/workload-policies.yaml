# The namespace's default: it has no selector, and gives what the other policies leave out.
apiVersion: joulie.io/v1alpha1
kind: WorkloadPolicy
metadata:
  name: default
spec:
  class: standard
  maxSlowdown: 8%
---
# A vLLM service. Its mean time to the first token may grow by 5 %, and 95 % of requests must get
# theirs within 500 ms. The threshold is the end of one of vLLM's buckets.
apiVersion: joulie.io/v1alpha1
kind: WorkloadPolicy
metadata:
  name: chat
spec:
  selector:
    matchLabels: {app: chat}
  maxSlowdown: 5%
  signal:
    preset: vllm
    presetLatency: firstToken
    objective: {threshold: 500ms, percentile: 95}
---
# A training Job, whose pods export a counter of steps. It resumes from a checkpoint, so it may be
# evicted to empty a node.
apiVersion: joulie.io/v1alpha1
kind: WorkloadPolicy
metadata:
  name: finetune
spec:
  selector:
    matchLabels: {batch.kubernetes.io/job-name: finetune}
  consolidate: true
  signal:
    progress: training_steps_total
