# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: demandresponses.joulie.io
spec:
  group: joulie.io
  scope: Cluster
  names:
    kind: DemandResponse
    listKind: DemandResponseList
    singular: demandresponse
    plural: demandresponses
    shortNames:
    - dr
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: End
      type: string
      jsonPath: .spec.end
    - name: Baseline
      type: number
      jsonPath: .status.baselineWatts
    - name: Target
      type: number
      jsonPath: .status.targetWatts
    - name: Power
      type: number
      jsonPath: .status.powerWatts
    - name: Feasible
      type: string
      jsonPath: .status.conditions[?(@.type=="Feasible")].status
    - name: Met
      type: string
      jsonPath: .status.conditions[?(@.type=="TargetMet")].status
    schema:
      openAPIV3Schema:
        type: object
        description: A request to draw less power for a time. Of those that overlap, the lowest target
          holds.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: 'A target for the power of all managed nodes at the wall, for a time.


              A cordoned node counts by an estimate.'
            required:
            - start
            - end
            properties:
              start:
                type: string
                format: date-time
                description: When shedding begins.
              end:
                type: string
                format: date-time
                description: When the target ends, at most a week after the start.
              targetWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 10000000000
                description: The power to stay under. Give either this or reducePercent.
              reducePercent:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 100
                exclusiveMaximum: true
                description: The target, as a percentage below the baseline.
              baselineWatts:
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 10000000000
                description: The usual power. Without it, the baseline is measured.
              baselineWindow:
                type: string
                pattern: ^([0-9]{1,5}(h|m|s)){1,3}$
                maxLength: 18
                x-kubernetes-validations:
                - rule: duration(self) <= duration('24h')
                  message: give at most 24h
                description: The time before the start whose mean power is the baseline. An object that
                  is created after its start takes the first reading instead.
              rampIn:
                type: string
                pattern: ^([0-9]{1,5}(h|m|s)){1,3}$
                maxLength: 18
                x-kubernetes-validations:
                - rule: duration(self) <= duration('24h')
                  message: give at most 24h
                description: The time from the start until the target is due, like 90s or 5m.
              rampOut:
                type: string
                pattern: ^([0-9]{1,5}(h|m|s)){1,3}$
                maxLength: 18
                x-kubernetes-validations:
                - rule: duration(self) <= duration('24h')
                  message: give at most 24h
                description: The time after the end over which power rises to the baseline.
              recovery:
                type: string
                pattern: ^([0-9]{1,5}(h|m|s)){1,3}$
                maxLength: 18
                x-kubernetes-validations:
                - rule: duration(self) <= duration('24h')
                  message: give at most 24h
                description: The time after rampOut for which power stays at or below the baseline.
              maxSlowdown:
                type: string
                pattern: ^(([0-9]|[1-9][0-9]|[12][0-9]{2})(\.[0-9]+)?|300) ?%$
                maxLength: 16
                description: The most that standard work is slowed, up to 300%. At 100% it runs at half
                  its speed. A pod's own limit still holds.
              maxPerformanceSlowdown:
                type: string
                pattern: ^(([0-9]|[1-9][0-9]|[12][0-9]{2})(\.[0-9]+)?|300) ?%$
                maxLength: 16
                description: The most that performance pods are slowed. Without it, they are not slowed
                  at all.
              dryRun:
                type: boolean
                description: Shed nothing, and keep the preview in the status.
            x-kubernetes-validations:
            - rule: self.start < self.end
              message: end must be later than start
            - rule: self.end - self.start <= duration('168h')
              message: a window lasts at most 168h
            - rule: has(self.targetWatts) != has(self.reducePercent)
              message: give either targetWatts or reducePercent
          status:
            type: object
            description: 'The controller''s report. An absent figure is unknown.


              A window that is shorter than rampIn plus PROMETHEUS_RATE_WINDOW has no reading to be judged
              by.

              Of objects that overlap, only the one with the lowest target counts what is shed.'
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status answers.
              phase:
                type: string
                enum:
                - Completed
                - Pending
                - Recovering
                - Shedding
                description: How far the response has come.
              updatedAt:
                type: string
                format: date-time
                description: When the controller wrote this status.
              baselineWatts:
                type: number
                description: The baseline, as it was given or measured.
              baselineSeconds:
                type: number
                description: The time over which the baseline was measured.
              targetWatts:
                type: number
                description: The power to stay under.
              powerWatts:
                type: number
                description: The latest reading.
              meanWatts:
                type: number
                description: The mean of the readings from the end of the ramp to the end of the window.
              peakWatts:
                type: number
                description: The highest of those readings.
              reboundWatts:
                type: number
                description: The highest reading after the window.
              secondsWithinTarget:
                type: number
                description: The time after the ramp in which the target was met.
              secondsOverTarget:
                type: number
                description: The time after the ramp in which the power was above the target.
              secondsUnmeasured:
                type: number
                description: The time after the ramp for which there was no reading.
              shedKWh:
                type: number
                description: The energy below the baseline during the window.
              workLost:
                type: object
                description: 'An estimate of the work that limits and suspensions have put off, at full
                  speed.


                  A suspended Job counts as if it would have run, and work that it repeats is left out.'
                properties:
                  gpuHours:
                    type: number
                    description: The work of GPUs that was put off.
                  coreHours:
                    type: number
                    description: The work of CPU cores that was put off.
              limitedPods:
                type: integer
                description: The number of pods that are slowed at present.
              suspendedJobs:
                type: integer
                description: The number of Jobs that are suspended at present.
              heldJobs:
                type: integer
                description: The number of Jobs that are held before their start at present.
              preview:
                type: object
                description: What meeting the target would take, estimated for the pods that are running
                  now.
                properties:
                  lowestWatts:
                    type: number
                    description: The power with every lever used up.
                  levers:
                    type: array
                    items:
                      type: object
                      description: The watts that the target would take from one lever, and the most that
                        it could give.
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          enum:
                          - LimitPerformancePods
                          - LimitStandardJobs
                          - LimitStandardServices
                          - SleepSpareNodes
                          - SuspendJobs
                          description: What is done to shed power.
                        watts:
                          type: number
                          description: The watts that the target would take from this lever.
                        availableWatts:
                          type: number
                          description: The most watts that this lever could give.
                  standardThroughputLostPct:
                    type: number
                    description: The share of the standard pods' throughput that would be lost.
                  performanceThroughputLostPct:
                    type: number
                    description: The share of the performance pods' throughput that would be lost.
                  suspendedJobs:
                    type: integer
                    description: The number of Jobs that would be suspended.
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
                description: Feasible is false while the target is below what shedding can reach. Measured
                  is true while readings arrive. TargetMet says, after the ramp, whether the power is
                  within the target.
          metadata:
            type: object
