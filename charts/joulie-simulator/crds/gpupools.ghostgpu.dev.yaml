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
            description: 'Which nodes get GPUs, how many of which model, and what those report.


              With physics, power, energy and temperature follow utilization and Joulie''s GPU cap.'
            required:
            - modelRef
            - gpusPerNode
            properties:
              modelRef:
                type: string
                minLength: 1
              gpusPerNode:
                type: integer
                minimum: 1
                maximum: 128
              nodeSelector:
                type: object
                additionalProperties:
                  type: string
              advertise:
                type: object
                description: 'How the scheduler learns of the GPUs: as ResourceSlices, as node capacity,
                  or both.'
                properties:
                  dra:
                    type: boolean
                    default: true
                  extendedResource:
                    type: boolean
                    default: true
                default: {}
              sharingMode:
                type: string
                enum:
                - mig
                - none
                default: none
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
                    count:
                      type: integer
                      minimum: 1
                      maximum: 8
              topology:
                type: object
                description: Groups consecutive cards into NVLink domains, and with numaAware into NUMA
                  nodes.
                properties:
                  nvlinkDomainSize:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  numaAware:
                    type: boolean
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
                    busyPerNode:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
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
                    gpus:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    effect:
                      type: string
                      enum:
                      - Evict
                      - Unschedulable
                      default: Evict
                    xid:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
              utilization:
                type: object
                description: 'What devices report while held and while idle.


                  Without it, a held device is fully busy and any other reports zero.'
                properties:
                  whenAllocated:
                    type: object
                    description: What a device reports. A field left out keeps the value from the layer
                      below.
                    properties:
                      gpuUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                      memCopyUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                      fbUsedPercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      grEngineActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      tensorActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      powerWatts:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      temperatureC:
                        type: integer
                        minimum: -2147483648
                        maximum: 2147483647
                  whenIdle:
                    type: object
                    description: What a device reports. A field left out keeps the value from the layer
                      below.
                    properties:
                      gpuUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                      memCopyUtil:
                        type: integer
                        minimum: 0
                        maximum: 100
                      fbUsedPercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      grEngineActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      tensorActivePercent:
                        type: integer
                        minimum: 0
                        maximum: 100
                      powerWatts:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      temperatureC:
                        type: integer
                        minimum: -2147483648
                        maximum: 2147483647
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
                        memCopyUtil:
                          type: integer
                          minimum: 0
                          maximum: 100
                        fbUsedPercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                        grEngineActivePercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                        tensorActivePercent:
                          type: integer
                          minimum: 0
                          maximum: 100
                        powerWatts:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                        temperatureC:
                          type: integer
                          minimum: -2147483648
                          maximum: 2147483647
                        podSelector:
                          type: object
                          description: Selects pods by their labels. An empty selector takes all.
                          properties:
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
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
                                  operator:
                                    type: string
                                  values:
                                    type: array
                                    items:
                                      type: string
              physics:
                type: boolean
          status:
            type: object
            description: How many nodes and devices the simulator has published for the pool.
            properties:
              observedGeneration:
                type: integer
              nodesMatched:
                type: integer
              devicesPublished:
                type: integer
              gpusOccupied:
                type: integer
              gpusFaulted:
                type: integer
              migProfilesPublished:
                type: integer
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
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
          metadata:
            type: object
