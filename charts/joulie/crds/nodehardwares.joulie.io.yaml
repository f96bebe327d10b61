# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehardwares.joulie.io
spec:
  group: joulie.io
  scope: Cluster
  names:
    kind: NodeHardware
    listKind: NodeHardwareList
    singular: nodehardware
    plural: nodehardwares
    shortNames:
    - nhw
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
    - name: CPU
      type: string
      jsonPath: .status.cpu.model
    - name: GPU
      type: string
      jsonPath: .status.gpu.model
    - name: GPUCount
      type: integer
      jsonPath: .status.gpu.count
    - name: Quality
      type: string
      jsonPath: .status.quality.overall
    schema:
      openAPIV3Schema:
        type: object
        description: The CPUs and GPUs of one node, and what can be done with them.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: The node that is described, and the ceiling that the controller gives it.
            required:
            - nodeName
            properties:
              nodeName:
                type: string
                description: The name of the Node.
              ceiling:
                type: object
                description: 'The highest caps that the power budgets allow, whatever the NodeTwin asks
                  for.


                  The agent keeps a ceiling until it is given another, so one without watts is what lifts
                  it.'
                required:
                - id
                properties:
                  id:
                    type: string
                    description: The name by which the agent's answer refers to this ceiling.
                  cpuWattsPerSocket:
                    type: number
                    minimum: 1
                    description: The highest cap of each CPU socket.
                  gpuWatts:
                    type: number
                    minimum: 1
                    description: The watts of all GPUs that take a limit, together. The agent divides
                      them among the cards.
          status:
            type: object
            description: What the agent has found on the node.
            properties:
              updatedAt:
                type: string
                format: date-time
                description: When the agent last reported. This is its heartbeat.
              cpu:
                type: object
                description: The node's CPUs.
                properties:
                  rawModel:
                    type: string
                    description: The model's name as the node gives it.
                  model:
                    type: string
                    description: The model's key in the hardware catalogue, if it is known there.
                  vendor:
                    type: string
                    description: The CPUs' vendor.
                  sockets:
                    type: integer
                    description: The number of sockets.
                  totalCores:
                    type: integer
                    description: The number of logical CPUs, as the Node's capacity gives it.
                  coresPerSocket:
                    type: integer
                    description: The number of those CPUs in one socket.
                  driverFamily:
                    type: string
                    description: The cpufreq driver.
                  capRange:
                    type: object
                    description: 'The range of limits that one socket can be given.


                      It ends at full power, to which a cap in percent refers. An agent that writes nothing
                      gives

                      the highest limit that the socket accepts.'
                    properties:
                      type:
                        type: string
                        description: What a limit applies to, which is a package.
                      minWattsPerSocket:
                        type: number
                        description: The lowest limit.
                      maxWattsPerSocket:
                        type: number
                        description: The limit at full power.
                  capScope:
                    type: string
                    enum:
                    - node
                    - package
                    description: Whether a cap in watts is for each package or for the whole node.
                  landmarks:
                    type: object
                    description: Notable clock frequencies.
                    properties:
                      minFreqMHz:
                        type: number
                        description: The lowest clock.
                      nominalFreqMHz:
                        type: number
                        description: The highest clock without turbo.
                      maxBoostMHz:
                        type: number
                        description: The highest clock with turbo.
                      lowestNonlinearFreqMHz:
                        type: number
                        description: The clock below which slowing down saves no more energy for the same
                          work.
                  controlAvailable:
                    type: boolean
                    description: Whether the agent can limit the CPUs.
                  couldControl:
                    type: boolean
                    description: Under SIMULATE_ONLY, what controlAvailable would be without it.
                  telemetryAvailable:
                    type: boolean
                    description: Whether the agent can measure the CPUs' power.
                  warnings:
                    type: array
                    items:
                      type: string
                    description: What the agent could not find out or do, and why.
                  governor:
                    type: object
                    description: The state of cpufreq; absent on a node without it.
                    properties:
                      driver:
                        type: string
                        description: The cpufreq driver.
                      driverMode:
                        type: string
                        description: The mode that the driver is in, such as active or passive.
                      current:
                        type: string
                        description: The scaling governor that is set.
                      available:
                        type: array
                        items:
                          type: string
                        description: The scaling governors that the driver offers.
                      epp:
                        type: object
                        description: The energy-performance preference.
                        properties:
                          current:
                            type: string
                            description: The preference that is set.
                          available:
                            type: array
                            items:
                              type: string
                            description: The preferences that the driver offers.
                      boost:
                        type: object
                        description: The turbo switch.
                        properties:
                          state:
                            type: string
                            description: Whether turbo is on or off.
                          scope:
                            type: string
                            description: 'The kind of switch that the node has: global, per-cpu or no-turbo.'
                      baseline:
                        type: object
                        description: The CPU governor settings that the agent found, and that a restore
                          puts back.
                        properties:
                          groups:
                            type: array
                            items:
                              type: object
                              description: The original settings of some cpufreq policies.
                              properties:
                                policies:
                                  type: string
                                  description: The numbers of those policies, like 0-63 or 0,2,4.
                                governor:
                                  type: string
                                  description: Their scaling governor.
                                epp:
                                  type: string
                                  description: Their energy-performance preference.
                                boost:
                                  type: string
                                  description: Their turbo setting.
                          recordedAt:
                            type: string
                            format: date-time
                            description: When the agent found these settings.
                      presets:
                        type: array
                        items:
                          type: object
                          description: A preset that this node can express, and the native setting that
                            it becomes.
                          required:
                          - preset
                          properties:
                            preset:
                              type: string
                              description: The preset's name.
                            result:
                              type: string
                              description: The result that the agent expects to report for it.
                            native:
                              type: string
                              description: The settings that it becomes on this node.
                      writable:
                        type: boolean
                        description: Whether the agent can write these settings.
                  ceiling:
                    type: object
                    description: The agent's answer to a power budget's ceiling.
                    required:
                    - id
                    properties:
                      id:
                        type: string
                        description: The ceiling that is answered.
                      devices:
                        type: integer
                        description: The number of devices that the agent has read back within the ceiling.
                      leastWatts:
                        type: number
                        description: For GPUs, the lowest limits of those devices together.
                      mostWatts:
                        type: number
                        description: For GPUs, the highest limits of those devices together.
                      wantedWatts:
                        type: number
                        description: For GPUs, the watts that their work has a use for.
                      busy:
                        type: integer
                        description: The number of GPUs that want more than their lowest limit.
                      nodeBootId:
                        type: string
                        description: The boot that the Node showed then. After another boot, this answer
                          is void.
                      standardWatts:
                        type: number
                        description: What the cards that only standard pods hold want above their lowest
                          limits.
                  ignoredCaps:
                    type: array
                    items:
                      type: object
                      description: 'A device whose mean draw stayed above a cap that read back as written.


                        Power budgets count it at its rating. The entry goes a day after seenAt, or with
                        the boot that

                        the Node showed then.'
                      required:
                      - device
                      - capWatts
                      - drawWatts
                      - seenAt
                      properties:
                        device:
                          type: string
                          description: The CPU package or the GPU.
                        capWatts:
                          type: number
                          description: The cap that read back.
                        drawWatts:
                          type: number
                          description: The mean draw under that cap.
                        seenAt:
                          type: string
                          format: date-time
                          description: When that draw was seen.
                        nodeBootId:
                          type: string
                          description: The boot that the Node showed then.
              gpu:
                type: object
                description: The node's GPUs.
                properties:
                  present:
                    type: boolean
                    description: Whether the node has a GPU.
                  vendor:
                    type: string
                    description: The GPUs' vendor, or none.
                  rawModel:
                    type: string
                    description: The model's name as the node gives it.
                  model:
                    type: string
                    description: The model's key in the hardware catalogue, if it is known there.
                  count:
                    type: integer
                    description: The number of GPUs.
                  powerDomains:
                    type: integer
                    description: The number of GPUs that hold a limit of their own, if that is fewer than
                      all.
                  capRangePerGpu:
                    type: object
                    description: 'The range of limits that one GPU can be given.


                      It ends at full power, to which a cap in percent refers. An agent that writes nothing
                      gives

                      the highest limit that the card accepts.'
                    properties:
                      minWatts:
                        type: number
                        description: The lowest limit.
                      maxWatts:
                        type: number
                        description: The limit at full power.
                      defaultWatts:
                        type: number
                        description: The card's default limit.
                  currentCapWatts:
                    type: number
                    description: The power limit that is set.
                  enforcedCapWatts:
                    type: number
                    description: The limit in force, if something else, such as the BMC, holds a GPU below
                      the one that is set.
                  controlAvailable:
                    type: boolean
                    description: Whether the agent can limit the GPUs.
                  couldControl:
                    type: boolean
                    description: Under SIMULATE_ONLY, what controlAvailable would be without it.
                  telemetryAvailable:
                    type: boolean
                    description: Whether the agent can measure the GPUs' power.
                  warnings:
                    type: array
                    items:
                      type: string
                    description: What the agent could not find out or do, and why.
                  governor:
                    type: object
                    description: The state of the GPU clocks. A baseline without a mechanism marks a gap
                      in discovery.
                    properties:
                      mechanism:
                        type: string
                        description: How the agent sets the clocks, such as amdgpu-sysfs.
                      current:
                        type: string
                        description: The clock setting that the cards have.
                      uniform:
                        type: boolean
                        description: Whether that setting is known and is the same on every card.
                      clockRangesMHz:
                        type: object
                        description: The range of each of a GPU's clocks.
                        properties:
                          graphics:
                            type: object
                            description: The clock of the compute units.
                            properties:
                              min:
                                type: number
                                description: The lowest frequency.
                              max:
                                type: number
                                description: The highest frequency.
                          memory:
                            type: object
                            description: The clock of the memory.
                            properties:
                              min:
                                type: number
                                description: The lowest frequency.
                              max:
                                type: number
                                description: The highest frequency.
                          fabric:
                            type: object
                            description: The clock of the interconnect.
                            properties:
                              min:
                                type: number
                                description: The lowest frequency.
                              max:
                                type: number
                                description: The highest frequency.
                      baseline:
                        type: object
                        description: The GPU clock settings that the agent found, and that a restore puts
                          back.
                        properties:
                          devices:
                            type: array
                            items:
                              type: object
                              description: The original performance level of the GPU at one PCI address.
                              required:
                              - busId
                              properties:
                                busId:
                                  type: string
                                  description: The card's PCI address.
                                level:
                                  type: string
                                  description: Its performance level.
                          recordedAt:
                            type: string
                            format: date-time
                            description: When the agent found these settings.
                      presets:
                        type: array
                        items:
                          type: object
                          description: A preset that this node can express, and the native setting that
                            it becomes.
                          required:
                          - preset
                          properties:
                            preset:
                              type: string
                              description: The preset's name.
                            result:
                              type: string
                              description: The result that the agent expects to report for it.
                            native:
                              type: string
                              description: The settings that it becomes on this node.
                      writable:
                        type: boolean
                        description: Whether the agent can set the clocks.
                  slicing:
                    type: object
                    description: How a GPU can be partitioned. It is reserved, and nothing writes it.
                    properties:
                      supported:
                        type: boolean
                        description: Whether the GPU can be partitioned.
                      modes:
                        type: array
                        items:
                          type: string
                        description: The ways in which it can be.
                  holdersKnown:
                    type: boolean
                    description: Whether the kubelet tells the agent which pod holds which GPU. It turns
                      false after a minute without an answer, and the controller then plans one limit
                      for all GPUs.
                  ceiling:
                    type: object
                    description: The agent's answer to a power budget's ceiling.
                    required:
                    - id
                    properties:
                      id:
                        type: string
                        description: The ceiling that is answered.
                      devices:
                        type: integer
                        description: The number of devices that the agent has read back within the ceiling.
                      leastWatts:
                        type: number
                        description: For GPUs, the lowest limits of those devices together.
                      mostWatts:
                        type: number
                        description: For GPUs, the highest limits of those devices together.
                      wantedWatts:
                        type: number
                        description: For GPUs, the watts that their work has a use for.
                      busy:
                        type: integer
                        description: The number of GPUs that want more than their lowest limit.
                      nodeBootId:
                        type: string
                        description: The boot that the Node showed then. After another boot, this answer
                          is void.
                      standardWatts:
                        type: number
                        description: What the cards that only standard pods hold want above their lowest
                          limits.
                  ignoredCaps:
                    type: array
                    items:
                      type: object
                      description: 'A device whose mean draw stayed above a cap that read back as written.


                        Power budgets count it at its rating. The entry goes a day after seenAt, or with
                        the boot that

                        the Node showed then.'
                      required:
                      - device
                      - capWatts
                      - drawWatts
                      - seenAt
                      properties:
                        device:
                          type: string
                          description: The CPU package or the GPU.
                        capWatts:
                          type: number
                          description: The cap that read back.
                        drawWatts:
                          type: number
                          description: The mean draw under that cap.
                        seenAt:
                          type: string
                          format: date-time
                          description: When that draw was seen.
                        nodeBootId:
                          type: string
                          description: The boot that the Node showed then.
              capabilities:
                type: object
                description: What the agent can limit and measure.
                properties:
                  cpuControl:
                    type: boolean
                    description: Whether the CPUs can be limited.
                  gpuControl:
                    type: boolean
                    description: Whether the GPUs can be limited.
                  cpuTelemetry:
                    type: boolean
                    description: Whether the CPUs' power can be measured.
                  gpuTelemetry:
                    type: boolean
                    description: Whether the GPUs' power can be measured.
              inventoryResolution:
                type: object
                description: How the hardware matched the catalogue.
                properties:
                  hardwareCatalogKey:
                    type: object
                    description: The models' keys in the catalogue.
                    properties:
                      cpu:
                        type: string
                        description: The value for the CPUs.
                      gpu:
                        type: string
                        description: The value for the GPUs.
                  exactness:
                    type: object
                    description: The match is exact, proxy if only a name is known, or else generic.
                    properties:
                      cpu:
                        type: string
                        description: The value for the CPUs.
                      gpu:
                        type: string
                        description: The value for the GPUs.
              quality:
                type: object
                description: How well the hardware is known.
                properties:
                  overall:
                    type: string
                    description: It is exact if the catalogue has every model, heuristic if only names
                      are known, and otherwise unavailable.
                  warnings:
                    type: array
                    items:
                      type: string
                    description: The warnings about the CPUs and the GPUs together.
              memory:
                type: object
                description: The node's memory. It is reserved, and nothing writes it.
                properties:
                  totalBytes:
                    type: integer
                    description: The size of the memory.
              network:
                type: object
                description: The node's network link. It is reserved, and nothing writes it.
                properties:
                  linkClass:
                    type: string
                    description: The kind of link.
              journal:
                type: object
                description: What the agent has to give back. A copy is the file NODE.json in the agent's
                  STATE_DIR.
                required:
                - version
                properties:
                  version:
                    type: integer
                    description: The format's version, which is 1. An agent stops rather than overwrite
                      a later one.
                  revision:
                    type: integer
                    description: A number that grows with each change. Of the two copies, the later revision
                      counts.
                  keeper:
                    type: string
                    description: 'Who keeps the journal: node, or pool:SELECTOR. An agent undoes only
                      its own entries.'
                  managedTwin:
                    type: string
                    description: The UID of the NodeTwin that was in force while the node had the managed
                      label.
                  entries:
                    type: array
                    items:
                      type: object
                      description: 'Settings that the agent changed: what they were, and what it may have
                        left in them.


                        Each key names one setting. cpu/limit/rapl/ZONE, cpu/limit/hsmp/SOCKET and gpu/limit/BUS_ID

                        hold microwatts, where 0 is no limit, and a zone''s /enabled holds 0 or 1. cpu/clock/POLICY

                        holds kHz, where 2147483647 is no ceiling. Keys under cpu/governor and gpu/governor
                        hold the

                        driver''s own value, or unknown for an NVIDIA clock lock. Keys under http hold
                        the watts or the

                        percentage that lifts the limit. An entry whose bootId is of an earlier boot is
                        dropped, unless

                        the device still holds a value in written.'
                      required:
                      - keys
                      - original
                      properties:
                        keys:
                          type: array
                          items:
                            type: string
                          description: The settings that this entry is for.
                        original:
                          type: string
                          description: The value that they had before the agent's first write.
                        written:
                          type: array
                          items:
                            type: string
                          description: The values that the agent may have left in them.
                        bootId:
                          type: string
                          description: The boot in which the entry was made.
                  ceiling:
                    type: object
                    description: 'The highest caps that the power budgets allow, whatever the NodeTwin
                      asks for.


                      The agent keeps a ceiling until it is given another, so one without watts is what
                      lifts it.'
                    required:
                    - id
                    properties:
                      id:
                        type: string
                        description: The name by which the agent's answer refers to this ceiling.
                      cpuWattsPerSocket:
                        type: number
                        minimum: 1
                        description: The highest cap of each CPU socket.
                      gpuWatts:
                        type: number
                        minimum: 1
                        description: The watts of all GPUs that take a limit, together. The agent divides
                          them among the cards.
              release:
                type: object
                description: Whether the agent has restored the node for `joulie release`.
                required:
                - id
                - confirmed
                properties:
                  id:
                    type: string
                    description: The UID of the ConfigMap that `joulie release` has created.
                  confirmed:
                    type: boolean
                    description: Whether the node is as it was found.
                  message:
                    type: string
                    description: Why it is not.
              stopped:
                type: boolean
                description: Whether the agent has stopped in an orderly way.
          metadata:
            type: object
