# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: powerbudgets.joulie.io
spec:
  group: joulie.io
  scope: Cluster
  names:
    kind: PowerBudget
    listKind: PowerBudgetList
    singular: powerbudget
    plural: powerbudgets
    shortNames:
    - pb
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Limit
      type: number
      jsonPath: .status.limitWatts
    - name: Allocated
      type: number
      jsonPath: .status.allocatedWatts
    - name: Measured
      type: number
      jsonPath: .status.measuredWatts
    - name: Guaranteed
      type: string
      jsonPath: .status.conditions[?(@.type=="Guaranteed")].status
    - name: Feasible
      type: string
      jsonPath: .status.conditions[?(@.type=="Feasible")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: The most power that a rack, row or site may draw. Budgets may nest and overlap.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: 'The nodes of a budget and their limit.


              The last three fields describe each selected node. Without them the hardware catalogue is
              used,

              whose figures are assumed.'
            required:
            - nodeSelector
            - limitWatts
            properties:
              nodeSelector:
                type: object
                description: 'The nodes behind the limit. An empty selector takes all.


                  Unmanaged, reserved and cordoned nodes count too, and are capped if they run an agent.'
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^([A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      maxLength: 63
                    description: Labels that must all be present, with these values.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      description: One test of a label, as in a Kubernetes label selector.
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          pattern: ^(?:[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          maxLength: 317
                          description: The label's key.
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          description: How the label is tested.
                        values:
                          type: array
                          items:
                            type: string
                            pattern: ^([A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            maxLength: 63
                          maxItems: 1000
                          description: The values for In or NotIn.
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 32
                    description: Tests of labels that must all pass.
              limitWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 10000000000
                description: The most that the nodes may draw together, at the wall. Leave out whatever
                  is not a node, such as switches.
              timeZone:
                type: string
                pattern: ^[A-Z][-A-Za-z0-9_+/]*$
                maxLength: 64
                x-kubernetes-validations:
                - rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                  message: name a zone like Europe/Zurich
                description: The time zone of the windows, like Europe/Zurich. If the controller does
                  not know the zone, the lowest limit holds at all times.
              windows:
                type: array
                items:
                  type: object
                  description: 'Another limit for a time: daily from start to end, or once from notBefore
                    to notAfter.


                    With both pairs it recurs between the two dates. Of windows that overlap, the lowest
                    limit

                    holds. A lower limit is applied BUDGET_LEAD early.'
                  required:
                  - limitWatts
                  properties:
                    limitWatts:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 10000000000
                      description: The limit during the window.
                    name:
                      type: string
                      maxLength: 63
                      description: The name by which the status refers to the window.
                    days:
                      type: array
                      items:
                        type: string
                        enum:
                        - Fri
                        - Mon
                        - Sat
                        - Sun
                        - Thu
                        - Tue
                        - Wed
                      maxItems: 7
                      description: The days on which the window starts. Without any, it starts every day.
                    start:
                      type: string
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      maxLength: 5
                      description: The time of day at which the window starts, like 17:00, in the budget's
                        timeZone.
                    end:
                      type: string
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      maxLength: 5
                      description: The time of day at which it ends. An end before the start is on the
                        next day.
                    notBefore:
                      type: string
                      format: date-time
                      description: The window does not apply before this time.
                    notAfter:
                      type: string
                      format: date-time
                      description: The window does not apply after this time.
                  x-kubernetes-validations:
                  - rule: has(self.start) == has(self.end)
                    message: give both start and end, or neither
                  - rule: has(self.start) || has(self.notBefore) || has(self.notAfter)
                    message: give start and end, or notBefore and notAfter
                  - rule: has(self.start) || !has(self.days)
                    message: days needs start and end, like 00:00 and 24:00
                  - rule: '!has(self.start) || !has(self.end) || self.start != self.end && self.start
                      != ''24:00'''
                    message: the window is empty; for a whole day write 00:00 to 24:00
                  - rule: '!has(self.notBefore) || !has(self.notAfter) || self.notBefore < self.notAfter'
                    message: notAfter must be later than notBefore
                maxItems: 64
              carbonSteps:
                type: array
                items:
                  type: object
                  description: 'A lower limit while the grid''s carbon intensity is above a level.


                    The intensity comes from FACILITY_CARBON_INTENSITY_QUERY, with ENABLE_FACILITY_METRICS.
                    A step

                    ends once that is 5% below its level. While the intensity is unknown, the lowest limit
                    holds.'
                  required:
                  - aboveGramsPerKWh
                  - limitWatts
                  properties:
                    aboveGramsPerKWh:
                      type: number
                      minimum: 0
                      description: The intensity above which the step applies, in grams of CO2e for a
                        kWh.
                    limitWatts:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 10000000000
                      description: The limit while the step applies.
                maxItems: 16
              hostWatts:
                type: number
                minimum: 0
                maximum: 1000000
                description: The most that one node draws beside its CPUs and GPUs, for its memory, drives,
                  cards, fans and power supply loss.
              minCpuCapWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1000000
                description: The lowest cap that one CPU package really keeps to. RAPL accepts lower ones
                  without meeting them.
              unknownNodeWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1000000
                description: The most that a whole node draws if its processors are unknown, as when it
                  has no agent.
          status:
            type: object
            description: 'The controller''s report on the budget. An absent figure is unknown.


              Conditions are written at once, but with hundreds of budgets the watts can be half a minute
              old.'
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status answers.
              nodes:
                type: integer
                description: The number of nodes that the budget selects.
              limitWatts:
                type: number
                description: The limit that is in force.
              limitSource:
                type: string
                description: 'What sets that limit: the spec''s limitWatts, a window or a carbon step.'
              allocatedWatts:
                type: number
                description: The most that the nodes can draw under the ceilings that may be in force.
              floorWatts:
                type: number
                description: The most that the nodes can draw with every cap at its lowest.
              measuredWatts:
                type: number
                description: The sum of the nodes' readings, which by default cover only CPUs and GPUs.
                  It is absent unless every node that is on is managed and has a reading.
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
                description: Guaranteed is true while allocatedWatts is known and within the limit. Feasible
                  is false while the limit is below floorWatts.
          metadata:
            type: object
