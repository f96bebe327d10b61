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
            description: 'The nodes of a budget and their limit. limitWatts is at the wall, for all of
              them together.


              Three optional fields describe each selected node, in place of the hardware catalogue. hostWatts

              is the most that it draws beside its CPUs and GPUs, minCpuCapWatts the least cap that one
              CPU

              package keeps to, and unknownNodeWatts the most that a node draws whose processors are not

              known.'
            required:
            - nodeSelector
            - limitWatts
            properties:
              nodeSelector:
                type: object
                description: The nodes behind the limit, managed or not. An empty selector takes all.
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^([A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      maxLength: 63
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
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          type: array
                          items:
                            type: string
                            pattern: ^([A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            maxLength: 63
                          maxItems: 1000
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 32
              limitWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 10000000000
              timeZone:
                type: string
                pattern: ^[A-Z][-A-Za-z0-9_+/]*$
                maxLength: 64
                x-kubernetes-validations:
                - rule: self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                  message: name a zone like Europe/Zurich
              windows:
                type: array
                items:
                  type: object
                  description: 'Another limit for a time: daily from start to end, or once from notBefore
                    to notAfter.


                    With both pairs it recurs between the two dates. An end before the start is on the
                    next day,

                    and days names those on which it starts. Of windows that overlap, the lowest limit
                    holds.'
                  required:
                  - limitWatts
                  properties:
                    limitWatts:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 10000000000
                    name:
                      type: string
                      maxLength: 63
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
                    start:
                      type: string
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      maxLength: 5
                    end:
                      type: string
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      maxLength: 5
                    notBefore:
                      type: string
                      format: date-time
                    notAfter:
                      type: string
                      format: date-time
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
                  description: A lower limit while the grid's carbon intensity is above a level.
                  required:
                  - aboveGramsPerKWh
                  - limitWatts
                  properties:
                    aboveGramsPerKWh:
                      type: number
                      minimum: 0
                    limitWatts:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 10000000000
                maxItems: 16
              hostWatts:
                type: number
                minimum: 0
                maximum: 1000000
              minCpuCapWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1000000
              unknownNodeWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1000000
          status:
            type: object
            description: 'The controller''s report on the budget. An absent figure is unknown.


              limitWatts is the limit in force, and limitSource says why. allocatedWatts is the most that
              the

              nodes can draw under the ceilings that may be in force, and floorWatts the same with every
              cap

              at its lowest.'
            properties:
              observedGeneration:
                type: integer
              nodes:
                type: integer
              limitWatts:
                type: number
              limitSource:
                type: string
              allocatedWatts:
                type: number
              floorWatts:
                type: number
              measuredWatts:
                type: number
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
