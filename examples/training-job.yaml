# A Job for a sandbox with emulated GPUs: two pods that each keep four GPUs busy.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 2
  template:
    metadata:
      annotations:
        sim.joulie.io/gpu-util-pct: "90"
    spec:
      restartPolicy: Never
      tolerations:
        - {key: kwok.x-k8s.io/node, operator: Exists}
      containers:
        - name: train
          image: never-pulled
          resources:
            requests: {cpu: "8", memory: 16Gi}
            limits: {nvidia.com/gpu: 4}
