# Every name holds "acme", and everything that must never be stored holds "hunter2".
{apiVersion: v1, kind: Namespace, metadata: {name: acme}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: acme-web, namespace: acme}
spec:
  replicas: 4
  selector: {matchLabels: {app: acme-web}}
  template:
    metadata:
      labels: {app: acme-web, release: hunter2}
      annotations: {token: hunter2}
    spec:
      tolerations: [{key: kwok.x-k8s.io/node, operator: Exists}]
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: acme-web}}
      containers:
        - name: hunter2
          image: registry.example/hunter2
          command: [serve, --password=hunter2]
          env: [{name: PASSWORD, value: hunter2}]
          resources: {requests: {cpu: "8", memory: 8Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: acme-web, namespace: acme}
spec:
  maxUnavailable: 25%
  selector: {matchLabels: {app: acme-web}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: acme-web, namespace: acme}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: acme-web}
  minReplicas: 4
  maxReplicas: 8
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: acme-llm, namespace: acme}
spec:
  replicas: 2
  selector: {matchLabels: {app: acme-llm}}
  template:
    metadata:
      labels: {app: acme-llm}
      annotations: {joulie.io/workload-class: performance}
    spec:
      nodeSelector: {acme.example/pool: acme-ml}
      tolerations:
        - {key: kwok.x-k8s.io/node, operator: Exists}
        - {key: acme.example/team, value: acme-ml}
      containers:
        - {name: app, image: hunter2, resources: {limits: {cpu: "4", nvidia.com/gpu: 1}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: acme-db, namespace: acme}
spec:
  replicas: 2
  selector: {matchLabels: {app: acme-db}}
  template:
    metadata:
      labels: {app: acme-db}
    spec:
      tolerations: [{key: kwok.x-k8s.io/node, operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [acme-0]}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: acme-db}}}
      volumes: [{name: data, hostPath: {path: /srv/hunter2}}]
      containers:
        - {name: app, image: hunter2, resources: {requests: {cpu: "16", memory: 64Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: acme-logs, namespace: acme}
spec:
  selector: {matchLabels: {app: acme-logs}}
  template:
    metadata:
      labels: {app: acme-logs}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - {name: app, image: hunter2, resources: {requests: {cpu: 100m}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: acme-train, namespace: acme}
spec:
  template:
    metadata:
      labels: {app: acme-train}
    spec:
      restartPolicy: Never
      tolerations:
        - {key: kwok.x-k8s.io/node, operator: Exists}
        - {key: acme.example/team, operator: Exists}
      containers:
        - {name: app, image: hunter2, resources: {limits: {cpu: "8", nvidia.com/gpu: 2}}}
---
apiVersion: joulie.io/v1alpha1
kind: WorkloadPolicy
metadata: {name: acme-hunter2, namespace: acme}
spec:
  selector: {matchLabels: {app: acme-llm}}
  maxSlowdown: 4%
  signal: {latency: hunter2_seconds}
