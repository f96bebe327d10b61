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
                description: The name of the Node.
              profile:
                type: string
                enum:
                - eco
                - performance
                description: Whether the node is planned to run at full power or under limits.
              cpu:
                type: object
                description: The CPU cap and preset. A cap in watts wins over one in percent.
                properties:
                  packagePowerCapWatts:
                    type: number
                    minimum: 1
                    description: The cap in watts, for each package or for the whole node, as cpu.capScope
                      of the NodeHardware says.
                  packagePowerCapPctOfMax:
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 100
                    description: The cap as a percentage of full power.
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
                        description: The preset, which the agent turns into the settings of the node's
                          cpufreq driver.
                      boost:
                        type: string
                        enum:
                        - 'off'
                        - 'on'
                        description: Whether turbo is on. Without it, turbo is left alone.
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
                        description: What the cap applies to.
                      capWattsPerGpu:
                        type: number
                        minimum: 1
                        description: The cap in watts.
                      capPctOfMax:
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 100
                        description: The cap as a percentage of full power.
                  governor:
                    type: object
                    description: The GPU clock preset.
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
                        description: The preset, which the agent turns into clock settings for each card.
                      computeClockCeilingPctOfMax:
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 100
                        description: The clock ceiling of the preset efficient, as a percentage of the
                          highest clock. Without it, the ceiling is 80.
                      roundUp:
                        type: boolean
                        description: Take the nearest of the card's clocks above the ceiling, and not
                          the nearest below it.
                  standardPods:
                    type: array
                    items:
                      type: object
                      description: A pod of standard work, and the limit for the GPUs that it holds, if
                        any.
                      required:
                      - pod
                      properties:
                        pod:
                          type: string
                          description: The first 16 hexadecimal digits of the SHA-256 of the pod's namespace/name.
                        capWattsPerGpu:
                          type: number
                          minimum: 1
                          description: The power cap of each of its GPUs.
                        computeClockCeilingPctOfMax:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                          maximum: 100
                          description: The clock ceiling of its GPUs. A card takes the nearest of its
                            clocks above it.
              policy:
                type: object
                description: The policy that made this plan.
                properties:
                  name:
                    type: string
                    description: The policy's name, as in POLICY_TYPE.
              scheduling:
                type: object
                description: Whether the node is draining.
                properties:
                  draining:
                    type: boolean
                    description: The node is planned eco, but keeps full power until its performance pods
                      end.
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
                description: The class by which the extender admits pods to the node.
              predictedPowerHeadroomScore:
                type: number
                description: The share of the capped power that the node does not draw. It is negative
                  above the caps.
              predictedCoolingStressScore:
                type: number
                description: The node's draw as a share of its rated power, which counts for more in warm
                  air.
              predictedPsuStressScore:
                type: number
                description: The rack's power as a share of RACK_CAPACITY_WATTS.
              estimatedPUE:
                type: number
                description: A PUE that follows from the cooling stress. The energy accounts do not use
                  it.
              effectiveCapState:
                type: object
                description: The caps in force, in percent of the maximum.
                properties:
                  cpuPct:
                    type: number
                    description: The CPU cap.
                  gpuPct:
                    type: number
                    description: The GPU cap.
              powerMeasurement:
                type: object
                description: Measured power against the most that the caps allow. An absent figure is
                  unknown.
                properties:
                  source:
                    type: string
                    description: Where the reading came from. With static, prometheus-no-data, http-error
                      or http-no-endpoint, nothing was measured.
                  measuredNodePowerW:
                    type: number
                    description: The reading of the node's power, which by default covers only its CPUs
                      and GPUs.
                  cpuCappedPowerW:
                    type: number
                    description: The most that the CPUs may draw under their cap.
                  gpuCappedPowerW:
                    type: number
                    description: The most that the GPUs may draw under their cap.
                  nodeCappedPowerW:
                    type: number
                    description: The most that the CPUs and GPUs may draw together under their caps.
                  cpuTdpW:
                    type: number
                    description: The rated power of the CPUs.
                  gpuTdpW:
                    type: number
                    description: The rated power of the GPUs.
                  nodeTdpW:
                    type: number
                    description: The rated power of the CPUs and GPUs together.
                  powerTrendWPerMin:
                    type: number
                    description: The change of the reading in watts a minute, over the last five minutes.
                  wallPowerW:
                    type: number
                    description: The whole node's draw at the wall.
                  wallPowerMeasured:
                    type: boolean
                    description: Whether a meter gave wallPowerW. Otherwise it is estimated from the reading
                      of the processors.
              lastUpdated:
                type: string
                format: date-time
                description: When the power in this status was measured.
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
                description: Why the node has its profile, caps and presets, whether its agent reports,
                  and whether it may sleep.
              controlStatus:
                type: object
                description: The agent's report on each cap and governor that it enforces.
                properties:
                  cpu:
                    type: object
                    description: The result for the CPU cap.
                    properties:
                      backend:
                        type: string
                        description: The mechanism that was used, such as rapl or dvfs.
                      result:
                        type: string
                        description: The outcome. A cap is applied once it has been read back, blocked
                          if the device cannot take it or the agent may not write it, and in error after
                          a failure that may pass. With none, nothing is asked for. A preset has further
                          results, which the message explains.
                      message:
                        type: string
                        description: The details, with the cause and the remedy of a failure.
                      applied:
                        type: string
                        description: The setting that is in force on the device.
                      updatedAt:
                        type: string
                        description: When the agent wrote this result.
                  gpu:
                    type: object
                    description: The result for the GPU cap.
                    properties:
                      backend:
                        type: string
                        description: The mechanism that was used, such as rapl or dvfs.
                      result:
                        type: string
                        description: The outcome. A cap is applied once it has been read back, blocked
                          if the device cannot take it or the agent may not write it, and in error after
                          a failure that may pass. With none, nothing is asked for. A preset has further
                          results, which the message explains.
                      message:
                        type: string
                        description: The details, with the cause and the remedy of a failure.
                      applied:
                        type: string
                        description: The setting that is in force on the device.
                      updatedAt:
                        type: string
                        description: When the agent wrote this result.
                  cpuGovernor:
                    type: object
                    description: The result for the CPU preset.
                    properties:
                      backend:
                        type: string
                        description: The mechanism that was used, such as rapl or dvfs.
                      result:
                        type: string
                        description: The outcome. A cap is applied once it has been read back, blocked
                          if the device cannot take it or the agent may not write it, and in error after
                          a failure that may pass. With none, nothing is asked for. A preset has further
                          results, which the message explains.
                      message:
                        type: string
                        description: The details, with the cause and the remedy of a failure.
                      applied:
                        type: string
                        description: The setting that is in force on the device.
                      updatedAt:
                        type: string
                        description: When the agent wrote this result.
                  gpuGovernor:
                    type: object
                    description: The result for the GPU preset.
                    properties:
                      backend:
                        type: string
                        description: The mechanism that was used, such as rapl or dvfs.
                      result:
                        type: string
                        description: The outcome. A cap is applied once it has been read back, blocked
                          if the device cannot take it or the agent may not write it, and in error after
                          a failure that may pass. With none, nothing is asked for. A preset has further
                          results, which the message explains.
                      message:
                        type: string
                        description: The details, with the cause and the remedy of a failure.
                      applied:
                        type: string
                        description: The setting that is in force on the device.
                      updatedAt:
                        type: string
                        description: When the agent wrote this result.
              airTemperatureC:
                type: number
                description: The air temperature that the cooling stress goes by.
              adaptive:
                type: object
                description: What the adaptive policy predicts of the node's limits, and what it has to
                  remember.
                required:
                - predictedSlowdownPct
                - predictedSavingPct
                properties:
                  predictedSlowdownPct:
                    type: number
                    description: The predicted slowdown of the pod that suffers most. It is not measured.
                  predictedSavingPct:
                    type: number
                    description: The predicted saving of energy for each unit of work. It is not measured.
                  maySleep:
                    type: boolean
                    description: Whether the node is allowed to sleep.
                  cpuCapWatts:
                    type: number
                    description: The CPU cap that the policy has chosen, for all packages together.
                  cpuCapChangedAt:
                    type: string
                    format: date-time
                    description: When that cap last changed.
                  surplusSince:
                    type: string
                    format: date-time
                    description: When the performance pool stopped needing the node.
                  idleSince:
                    type: string
                    format: date-time
                    description: When the node became empty and not needed.
                  awakeUntil:
                    type: string
                    format: date-time
                    description: A node that pods had to wait for does not sleep again before this time.
                  consolidation:
                    type: object
                    description: Why the node is being emptied, or why not.
                    required:
                    - reason
                    properties:
                      reason:
                        type: string
                        description: One word that names where the node stands.
                      podUid:
                        type: string
                        description: The UID of the pod that is in the way, or that is being moved.
                      gainWatts:
                        type: number
                        description: An estimate of what emptying the node saves.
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
                              description: The UID of the pod.
                            toNode:
                              type: string
                              description: The node on which its replacement is expected.
                      wakes:
                        type: string
                        description: A sleeping node that would take some of the pods.
                  unlimitedServices:
                    type: array
                    items:
                      type: object
                      description: A service's pod whose GPUs are left alone.
                      required:
                      - pod
                      - reason
                      properties:
                        pod:
                          type: string
                          description: The digest of the pod's name, as in standardPods.
                        reason:
                          type: string
                          description: Why its GPUs get no limit.
                  keptAsleepByBudget:
                    type: boolean
                    description: Whether a power budget has no watts to wake the node.
              sleep:
                type: object
                description: 'Where the node is between awake and powered off. It is absent if the node
                  has never left

                  awake.'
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
                    description: The step that the node has reached.
                  since:
                    type: string
                    format: date-time
                    description: When the node entered that phase.
                  power:
                    type: string
                    enum:
                    - 'off'
                    - restored
                    - shutdownRequested
                    description: How far the shutdown that Joulie asked for has come.
                  bootId:
                    type: string
                    description: The boot that this shutdown ended.
                  cycles:
                    type: integer
                    description: The number of shutdowns in the 24 hours from cyclesSince.
                  cyclesSince:
                    type: string
                    format: date-time
                    description: When that count began.
              powerModel:
                type: object
                description: 'What the node''s own readings have shown of it. It is absent until there
                  is an hour

                  of them.'
                required:
                - idleWatts
                - hostWatts
                - errorPct
                properties:
                  idleWatts:
                    type: number
                    minimum: 0
                    description: The node's draw at the wall when it is empty.
                  hostWatts:
                    type: number
                    minimum: 0
                    description: The part of that draw beside its processors.
                  errorPct:
                    type: number
                    description: The mean distance between the readings and the watts that the policy
                      predicts from the pods' requests.
                  idleMeasured:
                    type: boolean
                    description: Whether idleWatts was measured. Otherwise it is an estimate.
                  hostMeasured:
                    type: boolean
                    description: Whether hostWatts was measured. Otherwise it is an estimate.
          metadata:
            type: object
