# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetwins.joulie.io
spec:
  group: joulie.io
  scope: Cluster
  names:
    kind: NodeTwin
    listKind: NodeTwinList
    singular: nodetwin
    plural: nodetwins
    shortNames:
    - nt
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.nodeName
    - name: Profile
      type: string
      jsonPath: .spec.profile
    - name: Class
      type: string
      jsonPath: .status.schedulableClass
    - name: PowerHeadroom
      type: number
      jsonPath: .status.predictedPowerHeadroomScore
    - name: CoolingStress
      type: number
      jsonPath: .status.predictedCoolingStressScore
    - name: PSUStress
      type: number
      jsonPath: .status.predictedPsuStressScore
    - name: CPU-Cap
      type: string
      jsonPath: .spec.cpu.packagePowerCapPctOfMax
    - name: Draining
      type: boolean
      jsonPath: .spec.scheduling.draining
    - name: CPU-Gov
      type: string
      jsonPath: .spec.cpu.governor.preset
    - name: GPU-Gov
      type: string
      jsonPath: .spec.gpu.governor.preset
    - name: Agent
      type: string
      jsonPath: .status.conditions[?(@.type=="AgentReporting")].status
    - name: Slowdown
      type: number
      jsonPath: .status.adaptive.predictedSlowdownPct
    - name: Sleep
      type: string
      jsonPath: .status.sleep.phase
    schema:
      openAPIV3Schema:
        type: object
        description: The power plan of one node and its predicted effect.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: The plan for one node.
            required:
            - nodeName
            - profile
            properties:
              nodeName:
                type: string
              profile:
                type: string
                enum:
                - eco
                - performance
              cpu:
                type: object
                description: The CPU cap. Watts win over the percentage; NodeHardware's cpu.capScope gives
                  their scope.
                properties:
                  packagePowerCapWatts:
                    type: number
                    minimum: 1
                  packagePowerCapPctOfMax:
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 100
                  governor:
                    type: object
                    description: The CPU frequency preset. Without it the governor is left alone, or restored.
                    required:
                    - preset
                    properties:
                      preset:
                        type: string
                        enum:
                        - balanced
                        - efficiency
                        - performance
                      boost:
                        type: string
                        enum:
                        - 'off'
                        - 'on'
              gpu:
                type: object
                description: 'The GPU limits. Without it the GPUs are left alone, or restored.


                  A GPU that only standardPods hold gets the limit of the one that allows the least slowdown,
                  on

                  top of powerCap and in place of governor. It also gives way first under a power budget.'
                properties:
                  powerCap:
                    type: object
                    description: One cap for each physical GPU. Watts win over the percentage.
                    properties:
                      scope:
                        type: string
                        enum:
                        - perGpu
                      capWattsPerGpu:
                        type: number
                        minimum: 1
                      capPctOfMax:
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 100
                  governor:
                    type: object
                    description: 'The GPU clock preset. The ceiling applies to `efficient` only, and defaults
                      to 80.


                      A card takes the nearest of its clocks below the ceiling or, with roundUp, above
                      it.'
                    required:
                    - preset
                    properties:
                      preset:
                        type: string
                        enum:
                        - auto
                        - efficient
                        - low
                        - peak
                        - sustained
                      computeClockCeilingPctOfMax:
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 100
                      roundUp:
                        type: boolean
                  standardPods:
                    type: array
                    items:
                      type: object
                      description: 'A pod of standard work, and the limit for the GPUs that it holds,
                        if any.


                        pod is the first 16 hexadecimal digits of the SHA-256 of its namespace/name. A
                        card takes the

                        nearest of its clocks above the ceiling.'
                      required:
                      - pod
                      properties:
                        pod:
                          type: string
                        capWattsPerGpu:
                          type: number
                          minimum: 1
                        computeClockCeilingPctOfMax:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                          maximum: 100
              policy:
                type: object
                description: The policy that made this plan.
                properties:
                  name:
                    type: string
              scheduling:
                type: object
                description: 'Whether the node is draining.


                  A draining node is planned eco, but keeps full power until its performance pods end.'
                properties:
                  draining:
                    type: boolean
          status:
            type: object
            description: The node's predicted state. Scores run from 0 to 100; headroom can be negative.
            properties:
              schedulableClass:
                type: string
                enum:
                - draining
                - eco
                - performance
                - unknown
              predictedPowerHeadroomScore:
                type: number
              predictedCoolingStressScore:
                type: number
              predictedPsuStressScore:
                type: number
              estimatedPUE:
                type: number
              effectiveCapState:
                type: object
                description: The caps in force, in percent of the maximum.
                properties:
                  cpuPct:
                    type: number
                  gpuPct:
                    type: number
              powerMeasurement:
                type: object
                description: 'Measured power against the budget that the caps leave. An absent figure
                  is unknown.


                  wallPowerW is the whole node''s draw. Unless wallPowerMeasured, it is estimated from
                  the

                  reading of the processors.'
                properties:
                  source:
                    type: string
                  measuredNodePowerW:
                    type: number
                  cpuCappedPowerW:
                    type: number
                  gpuCappedPowerW:
                    type: number
                  nodeCappedPowerW:
                    type: number
                  cpuTdpW:
                    type: number
                  gpuTdpW:
                    type: number
                  nodeTdpW:
                    type: number
                  powerTrendWPerMin:
                    type: number
                  wallPowerW:
                    type: number
                  wallPowerMeasured:
                    type: boolean
              lastUpdated:
                type: string
                format: date-time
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
              controlStatus:
                type: object
                description: The agent's report on each cap and governor that it enforces.
                properties:
                  cpu:
                    type: object
                    description: What came of enforcing one setting, as read back from the device.
                    properties:
                      backend:
                        type: string
                      result:
                        type: string
                      message:
                        type: string
                      applied:
                        type: string
                      updatedAt:
                        type: string
                  gpu:
                    type: object
                    description: What came of enforcing one setting, as read back from the device.
                    properties:
                      backend:
                        type: string
                      result:
                        type: string
                      message:
                        type: string
                      applied:
                        type: string
                      updatedAt:
                        type: string
                  cpuGovernor:
                    type: object
                    description: What came of enforcing one setting, as read back from the device.
                    properties:
                      backend:
                        type: string
                      result:
                        type: string
                      message:
                        type: string
                      applied:
                        type: string
                      updatedAt:
                        type: string
                  gpuGovernor:
                    type: object
                    description: What came of enforcing one setting, as read back from the device.
                    properties:
                      backend:
                        type: string
                      result:
                        type: string
                      message:
                        type: string
                      applied:
                        type: string
                      updatedAt:
                        type: string
              airTemperatureC:
                type: number
              adaptive:
                type: object
                description: 'What the adaptive policy predicts of the node''s limits, and what it has
                  to remember.


                  The slowdown is that of the pod that suffers most, and the saving is in energy per unit
                  of

                  work. Neither is measured. cpuCapWatts is for all packages together. surplusSince is
                  when the

                  performance pool stopped needing the node, and idleSince when it became empty and not
                  needed.

                  A node that pods had to wait for does not sleep again before awakeUntil. keptAsleepByBudget

                  says that a power budget has no watts to wake it.'
                required:
                - predictedSlowdownPct
                - predictedSavingPct
                properties:
                  predictedSlowdownPct:
                    type: number
                  predictedSavingPct:
                    type: number
                  maySleep:
                    type: boolean
                  cpuCapWatts:
                    type: number
                  cpuCapChangedAt:
                    type: string
                    format: date-time
                  surplusSince:
                    type: string
                    format: date-time
                  idleSince:
                    type: string
                    format: date-time
                  awakeUntil:
                    type: string
                    format: date-time
                  consolidation:
                    type: object
                    description: 'Why the node is being emptied, or why not.


                      podUid is the pod that is in the way, or that is being moved. gainWatts is an estimate
                      of what

                      emptying the node saves. wakes is a sleeping node that would take some of the pods.'
                    required:
                    - reason
                    properties:
                      reason:
                        type: string
                      podUid:
                        type: string
                      gainWatts:
                        type: number
                      moves:
                        type: array
                        items:
                          type: object
                          description: A pod that would be evicted, and the node on which its replacement
                            is expected.
                          required:
                          - podUid
                          - toNode
                          properties:
                            podUid:
                              type: string
                            toNode:
                              type: string
                      wakes:
                        type: string
                  unlimitedServices:
                    type: array
                    items:
                      type: object
                      description: A service's pod whose GPUs are left alone, by the digest of its name
                        as in standardPods.
                      required:
                      - pod
                      - reason
                      properties:
                        pod:
                          type: string
                        reason:
                          type: string
                  keptAsleepByBudget:
                    type: boolean
              sleep:
                type: object
                description: 'Where the node is between awake and powered off. Absent if it has never
                  left awake.


                  power follows the shutdown that Joulie asked for, which ended the boot bootId. cycles
                  counts

                  the shutdowns in the 24 hours from cyclesSince.'
                required:
                - phase
                properties:
                  phase:
                    type: string
                    enum:
                    - asleep
                    - awake
                    - closing
                    - failed
                    - stopping
                    - waking
                  since:
                    type: string
                    format: date-time
                  power:
                    type: string
                    enum:
                    - 'off'
                    - restored
                    - shutdownRequested
                  bootId:
                    type: string
                  cycles:
                    type: integer
                  cyclesSince:
                    type: string
                    format: date-time
              powerModel:
                type: object
                description: 'What the node''s own readings have shown of it. Absent until there is an
                  hour of them.


                  idleWatts is its draw at the wall when empty, and hostWatts the part of that beside
                  its

                  processors. Each is an estimate unless it is marked as measured. errorPct is the mean
                  distance

                  between the readings and the watts that the policy predicts from the pods'' requests.'
                required:
                - idleWatts
                - hostWatts
                - errorPct
                properties:
                  idleWatts:
                    type: number
                    minimum: 0
                  hostWatts:
                    type: number
                    minimum: 0
                  errorPct:
                    type: number
                  idleMeasured:
                    type: boolean
                  hostMeasured:
                    type: boolean
          metadata:
            type: object
