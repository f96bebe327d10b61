# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpupools.ghostgpu.dev
spec:
  group: ghostgpu.dev
  scope: Cluster
  names:
    kind: GPUPool
    listKind: GPUPoolList
    singular: gpupool
    plural: gpupools
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .spec.modelRef
    - name: Per Node
      type: integer
      jsonPath: .spec.gpusPerNode
    - name: Nodes
      type: integer
      jsonPath: .status.nodesMatched
    - name: Devices
      type: integer
      jsonPath: .status.devicesPublished
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Gives GPUs to the matching Nodes that carry the annotation kwok.x-k8s.io/node.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: Which nodes get GPUs, how many of which model, and what those report.
            required:
            - modelRef
            - gpusPerNode
            properties:
              modelRef:
                type: string
                minLength: 1
                description: The name of a GPUModel.
              gpusPerNode:
                type: integer
                minimum: 1
                maximum: 128
                description: The number of cards on each node.
              nodeSelector:
                type: object
                additionalProperties:
                  type: string
                description: The labels of the fake nodes that get GPUs. A node goes to the oldest pool
                  that matches it.
              advertise:
                type: object
                description: 'How the scheduler learns of the GPUs: as ResourceSlices, as node capacity,
                  or both.'
                properties:
                  dra:
                    type: boolean
                    default: true
                    description: Publish ResourceSlices of the driver gpu.ghostgpu.dev.
                  extendedResource:
                    type: boolean
                    default: true
                    description: Publish the resource nvidia.com/gpu, or under MIG one resource for each
                      profile.
                default: {}
              sharingMode:
                type: string
                enum:
                - mig
                - none
                default: none
                description: Whether the cards are whole, or are partitioned by MIG.
              migPartition:
                type: array
                items:
                  type: object
                  description: So many instances of a profile on each card.
                  required:
                  - profile
                  - count
                  properties:
                    profile:
                      type: string
                      description: The name of a MIG profile.
                    count:
                      type: integer
                      minimum: 1
                      maximum: 8
                      description: The number of its instances on each card.
                description: A fixed partition of each card. Without it, every profile is offered as often
                  as it fits.
              topology:
                type: object
                description: How consecutive cards are grouped.
                properties:
                  nvlinkDomainSize:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                    description: The number of cards in an NVLink domain, which gives the attribute nvlinkDomain.
                  numaAware:
                    type: boolean
                    description: Also give each card the attribute numaNode.
              occupancy:
                type: array
                items:
                  type: object
                  description: Cards, counted from index 0, that are busy without a pod. The first match
                    applies.
                  properties:
                    nodeSelector:
                      type: object
                      additionalProperties:
                        type: string
                      description: The labels of the nodes that this entry is for.
                    busyPerNode:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: The number of busy cards on each of them.
              faults:
                type: array
                items:
                  type: object
                  description: Cards, counted from index 0, that have failed. The first match applies.
                  properties:
                    nodeSelector:
                      type: object
                      additionalProperties:
                        type: string
                      description: The labels of the nodes that this entry is for.
                    gpus:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: The number of failed cards on each of them. A fault wins over occupancy.
                    effect:
                      type: string
                      enum:
                      - Evict
                      - Unschedulable
                      default: Evict
                      description: Whether the pods on a failed card are evicted, or only new ones are
                        kept off.
                    xid:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: The XID error that a failed card reports.
              utilization:
                type: object
                description: 'What devices report while held and while idle.


                  Without it, a held device is fully busy and any other reports zero.'
                properties:
                  whenAllocated:
                    type: object
                    description: What a device reports while it is held.
                    properties:
                      gpuUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_DEV_GPU_UTIL.
                      memCopyUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_DEV_MEM_COPY_UTIL.
                      fbUsedPercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The share of the memory for DCGM_FI_DEV_FB_USED.
                      grEngineActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_PROF_GR_ENGINE_ACTIVE.
                      tensorActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_PROF_PIPE_TENSOR_ACTIVE.
                      powerWatts:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        description: The watts for DCGM_FI_DEV_POWER_USAGE.
                      temperatureC:
                        type: integer
                        minimum: -2147483648
                        maximum: 2147483647
                        description: The degrees for DCGM_FI_DEV_GPU_TEMP.
                  whenIdle:
                    type: object
                    description: What a device reports while it is idle.
                    properties:
                      gpuUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_DEV_GPU_UTIL.
                      memCopyUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_DEV_MEM_COPY_UTIL.
                      fbUsedPercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The share of the memory for DCGM_FI_DEV_FB_USED.
                      grEngineActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_PROF_GR_ENGINE_ACTIVE.
                      tensorActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: The percentage for DCGM_FI_PROF_PIPE_TENSOR_ACTIVE.
                      powerWatts:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        description: The watts for DCGM_FI_DEV_POWER_USAGE.
                      temperatureC:
                        type: integer
                        minimum: -2147483648
                        maximum: 2147483647
                        description: The degrees for DCGM_FI_DEV_GPU_TEMP.
                  workloads:
                    type: array
                    items:
                      type: object
                      description: What the devices of matching pods report, over whenAllocated. The first
                        match applies.
                      properties:
                        gpuUtil:
                          type: integer
                          minimum: 0
                          maximum: 100
                          description: The percentage for DCGM_FI_DEV_GPU_UTIL.
                        memCopyUtil:
                          type: integer
                          minimum: 0
                          maximum: 100
                          description: The percentage for DCGM_FI_DEV_MEM_COPY_UTIL.
                        fbUsedPercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                          description: The share of the memory for DCGM_FI_DEV_FB_USED.
                        grEngineActivePercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                          description: The percentage for DCGM_FI_PROF_GR_ENGINE_ACTIVE.
                        tensorActivePercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                          description: The percentage for DCGM_FI_PROF_PIPE_TENSOR_ACTIVE.
                        powerWatts:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                          description: The watts for DCGM_FI_DEV_POWER_USAGE.
                        temperatureC:
                          type: integer
                          minimum: -2147483648
                          maximum: 2147483647
                          description: The degrees for DCGM_FI_DEV_GPU_TEMP.
                        podSelector:
                          type: object
                          description: Selects pods by their labels. An empty selector takes all.
                          properties:
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                              description: Labels that must all be present, with these values.
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                description: 'One test of a label: its key, an operator such as In or
                                  Exists, and the values.'
                                required:
                                - key
                                - operator
                                properties:
                                  key:
                                    type: string
                                    description: The label's key.
                                  operator:
                                    type: string
                                    description: One of In, NotIn, Exists and DoesNotExist.
                                  values:
                                    type: array
                                    items:
                                      type: string
                                    description: The values for In or NotIn.
                              description: Tests of labels that must all pass.
              physics:
                type: boolean
                description: Let power, energy and temperature follow the utilization and Joulie's GPU
                  cap, in place of any declared readings.
          status:
            type: object
            description: How many nodes and devices the simulator has published for the pool.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status answers.
              nodesMatched:
                type: integer
                description: The number of nodes that belong to the pool.
              devicesPublished:
                type: integer
                description: The number of devices that are published.
              gpusOccupied:
                type: integer
                description: The number of cards that are busy without a pod.
              gpusFaulted:
                type: integer
                description: The number of cards that have failed.
              migProfilesPublished:
                type: integer
                description: The number of MIG profiles that are published.
              conditions:
                type: array
                items:
                  type: object
                  description: One aspect of the object's state, with the reason for it.
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                      description: The aspect that the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether the condition holds.
                    reason:
                      type: string
                      description: One word that names the cause.
                    message:
                      type: string
                      description: The cause in a sentence, with the remedy if there is one.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      description: The generation of the object that the condition answers.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: Ready says whether the pool is published, with the cause and the remedy if
                  it is not.
          metadata:
            type: object
