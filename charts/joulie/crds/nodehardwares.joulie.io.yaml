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
              ceiling:
                type: object
                description: 'The highest caps that the power budgets allow, whatever the NodeTwin asks
                  for.


                  gpuWatts is for all GPUs that take a limit together; the agent divides it among them.
                  The

                  agent keeps a ceiling until it is given another, so one without watts is what lifts
                  it.'
                required:
                - id
                properties:
                  id:
                    type: string
                  cpuWattsPerSocket:
                    type: number
                    minimum: 1
                  gpuWatts:
                    type: number
                    minimum: 1
          status:
            type: object
            description: The inventory. updatedAt is the agent's heartbeat; stopped is set when it leaves
              in order.
            properties:
              updatedAt:
                type: string
                format: date-time
              cpu:
                type: object
                description: 'The CPUs. capScope says whether a cap in watts is for each package or the
                  whole node.


                  couldControl is given under SIMULATE_ONLY, and says what controlAvailable would be without
                  it.'
                properties:
                  rawModel:
                    type: string
                  model:
                    type: string
                  vendor:
                    type: string
                  sockets:
                    type: integer
                  totalCores:
                    type: integer
                  coresPerSocket:
                    type: integer
                  driverFamily:
                    type: string
                  capRange:
                    type: object
                    description: The limits that one socket accepts.
                    properties:
                      type:
                        type: string
                      minWattsPerSocket:
                        type: number
                      maxWattsPerSocket:
                        type: number
                  capScope:
                    type: string
                    enum:
                    - node
                    - package
                  landmarks:
                    type: object
                    description: Notable clock frequencies.
                    properties:
                      minFreqMHz:
                        type: number
                      nominalFreqMHz:
                        type: number
                      maxBoostMHz:
                        type: number
                      lowestNonlinearFreqMHz:
                        type: number
                  controlAvailable:
                    type: boolean
                  couldControl:
                    type: boolean
                  telemetryAvailable:
                    type: boolean
                  warnings:
                    type: array
                    items:
                      type: string
                  governor:
                    type: object
                    description: The state of cpufreq; absent on a node without it.
                    properties:
                      driver:
                        type: string
                      driverMode:
                        type: string
                      current:
                        type: string
                      available:
                        type: array
                        items:
                          type: string
                      epp:
                        type: object
                        description: The energy-performance preference.
                        properties:
                          current:
                            type: string
                          available:
                            type: array
                            items:
                              type: string
                      boost:
                        type: object
                        description: The turbo switch; its scope is global, per-cpu or no-turbo.
                        properties:
                          state:
                            type: string
                          scope:
                            type: string
                      baseline:
                        type: object
                        description: The CPU governor settings that the agent found, and that a restore
                          puts back.
                        properties:
                          groups:
                            type: array
                            items:
                              type: object
                              description: The original settings of some cpufreq policies, listed like
                                0-63 or 0,2,4.
                              properties:
                                policies:
                                  type: string
                                governor:
                                  type: string
                                epp:
                                  type: string
                                boost:
                                  type: string
                          recordedAt:
                            type: string
                            format: date-time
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
                            result:
                              type: string
                            native:
                              type: string
                      writable:
                        type: boolean
                  ceiling:
                    type: object
                    description: 'The agent''s answer to the ceiling named id: how many devices it has
                      read back within it.


                      For GPUs, leastWatts and mostWatts are the range of those devices together, wantedWatts
                      is

                      what their work has a use for, and busy counts those that want more than their least.

                      standardWatts is what the cards that only standard pods hold want above their least.

                      nodeBootId is the boot that the Node showed then; after another, this answer is
                      void.'
                    required:
                    - id
                    properties:
                      id:
                        type: string
                      devices:
                        type: integer
                      leastWatts:
                        type: number
                      mostWatts:
                        type: number
                      wantedWatts:
                        type: number
                      busy:
                        type: integer
                      nodeBootId:
                        type: string
                      standardWatts:
                        type: number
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
                        capWatts:
                          type: number
                        drawWatts:
                          type: number
                        seenAt:
                          type: string
                          format: date-time
                        nodeBootId:
                          type: string
              gpu:
                type: object
                description: 'The GPUs. powerDomains is given where fewer than count hold a limit of their
                  own.


                  enforcedCapWatts is given where something else, such as the BMC, holds a GPU below its
                  limit.

                  holdersKnown says that the kubelet tells the agent which pod holds which GPU.

                  couldControl is given under SIMULATE_ONLY, and says what controlAvailable would be without
                  it.'
                properties:
                  present:
                    type: boolean
                  vendor:
                    type: string
                  rawModel:
                    type: string
                  model:
                    type: string
                  count:
                    type: integer
                  powerDomains:
                    type: integer
                  capRangePerGpu:
                    type: object
                    description: The limits that the first cappable GPU accepts.
                    properties:
                      minWatts:
                        type: number
                      maxWatts:
                        type: number
                      defaultWatts:
                        type: number
                  currentCapWatts:
                    type: number
                  enforcedCapWatts:
                    type: number
                  controlAvailable:
                    type: boolean
                  couldControl:
                    type: boolean
                  telemetryAvailable:
                    type: boolean
                  warnings:
                    type: array
                    items:
                      type: string
                  governor:
                    type: object
                    description: The state of the GPU clocks. A baseline without a mechanism marks a gap
                      in discovery.
                    properties:
                      mechanism:
                        type: string
                      current:
                        type: string
                      uniform:
                        type: boolean
                      clockRangesMHz:
                        type: object
                        description: The range of each of a GPU's clocks.
                        properties:
                          graphics:
                            type: object
                            description: The lowest and highest frequency of one clock, in MHz.
                            properties:
                              min:
                                type: number
                              max:
                                type: number
                          memory:
                            type: object
                            description: The lowest and highest frequency of one clock, in MHz.
                            properties:
                              min:
                                type: number
                              max:
                                type: number
                          fabric:
                            type: object
                            description: The lowest and highest frequency of one clock, in MHz.
                            properties:
                              min:
                                type: number
                              max:
                                type: number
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
                                level:
                                  type: string
                          recordedAt:
                            type: string
                            format: date-time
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
                            result:
                              type: string
                            native:
                              type: string
                      writable:
                        type: boolean
                  slicing:
                    type: object
                    description: How a GPU can be partitioned. It is reserved, and nothing writes it.
                    properties:
                      supported:
                        type: boolean
                      modes:
                        type: array
                        items:
                          type: string
                  holdersKnown:
                    type: boolean
                  ceiling:
                    type: object
                    description: 'The agent''s answer to the ceiling named id: how many devices it has
                      read back within it.


                      For GPUs, leastWatts and mostWatts are the range of those devices together, wantedWatts
                      is

                      what their work has a use for, and busy counts those that want more than their least.

                      standardWatts is what the cards that only standard pods hold want above their least.

                      nodeBootId is the boot that the Node showed then; after another, this answer is
                      void.'
                    required:
                    - id
                    properties:
                      id:
                        type: string
                      devices:
                        type: integer
                      leastWatts:
                        type: number
                      mostWatts:
                        type: number
                      wantedWatts:
                        type: number
                      busy:
                        type: integer
                      nodeBootId:
                        type: string
                      standardWatts:
                        type: number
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
                        capWatts:
                          type: number
                        drawWatts:
                          type: number
                        seenAt:
                          type: string
                          format: date-time
                        nodeBootId:
                          type: string
              capabilities:
                type: object
                description: What the agent can limit and measure.
                properties:
                  cpuControl:
                    type: boolean
                  gpuControl:
                    type: boolean
                  cpuTelemetry:
                    type: boolean
                  gpuTelemetry:
                    type: boolean
              inventoryResolution:
                type: object
                description: 'How the hardware matched the catalogue: exact, proxy (a name only) or generic.'
                properties:
                  hardwareCatalogKey:
                    type: object
                    description: One value for the CPUs and one for the GPUs.
                    properties:
                      cpu:
                        type: string
                      gpu:
                        type: string
                  exactness:
                    type: object
                    description: One value for the CPUs and one for the GPUs.
                    properties:
                      cpu:
                        type: string
                      gpu:
                        type: string
              quality:
                type: object
                description: 'How well the hardware is known: exact, heuristic or unavailable.'
                properties:
                  overall:
                    type: string
                  warnings:
                    type: array
                    items:
                      type: string
              memory:
                type: object
                description: The node's memory. It is reserved, and nothing writes it.
                properties:
                  totalBytes:
                    type: integer
              network:
                type: object
                description: The node's network link. It is reserved, and nothing writes it.
                properties:
                  linkClass:
                    type: string
              journal:
                type: object
                description: 'What the agent has to give back. Of this and its copy on the node, the later
                  revision counts.


                  keeper tells a node''s own agent from a pool. managedTwin is the uid of the NodeTwin
                  that was

                  in force while the node had the managed label.'
                required:
                - version
                properties:
                  version:
                    type: integer
                  revision:
                    type: integer
                  keeper:
                    type: string
                  managedTwin:
                    type: string
                  entries:
                    type: array
                    items:
                      type: object
                      description: 'Settings that the agent changed: what they were, and what it may have
                        left in them.'
                      required:
                      - keys
                      - original
                      properties:
                        keys:
                          type: array
                          items:
                            type: string
                        original:
                          type: string
                        written:
                          type: array
                          items:
                            type: string
                        bootId:
                          type: string
                  ceiling:
                    type: object
                    description: 'The highest caps that the power budgets allow, whatever the NodeTwin
                      asks for.


                      gpuWatts is for all GPUs that take a limit together; the agent divides it among
                      them. The

                      agent keeps a ceiling until it is given another, so one without watts is what lifts
                      it.'
                    required:
                    - id
                    properties:
                      id:
                        type: string
                      cpuWattsPerSocket:
                        type: number
                        minimum: 1
                      gpuWatts:
                        type: number
                        minimum: 1
              release:
                type: object
                description: The agent's answer to the release marker whose uid is id.
                required:
                - id
                - confirmed
                properties:
                  id:
                    type: string
                  confirmed:
                    type: boolean
                  message:
                    type: string
              stopped:
                type: boolean
          metadata:
            type: object
