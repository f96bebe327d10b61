# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadpolicies.joulie.io
spec:
  group: joulie.io
  scope: Namespaced
  names:
    kind: WorkloadPolicy
    listKind: WorkloadPolicyList
    singular: workloadpolicy
    plural: workloadpolicies
    shortNames:
    - wp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Class
      type: string
      jsonPath: .spec.class
    - name: Max Slowdown
      type: string
      jsonPath: .spec.maxSlowdown
    - name: Pods
      type: integer
      jsonPath: .status.pods
    - name: Measuring
      type: string
      jsonPath: .status.conditions[?(@.type=="Measuring")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Measuring")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: The class of some pods, the slowdown and the moves that they allow, and their signal.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: 'What the owner states of the selected pods. A pod''s own annotation overrules
              each field.


              Of several policies that select a pod, the oldest counts. What it leaves out, but for the

              signal, comes from the namespace''s default.'
            properties:
              selector:
                type: object
                description: The pods of this namespace that the policy is for. Without one, it is the
                  default for all.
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
              class:
                type: string
                enum:
                - performance
                - standard
                description: Whether the pods must stay fast, or may be slowed.
              maxSlowdown:
                type: string
                pattern: ^([0-9]{1,2}(\.[0-9]+)? ?%|0(\.[0-9]+)?)$
                maxLength: 16
                description: The most that the pods may be slowed, like 5%. It can only tighten the operator's
                  limit.
              consolidate:
                type: boolean
                description: Whether the pods may be evicted so that a node can be emptied.
              signal:
                type: object
                description: The metric that shows how fast the pods work. Give one of preset, latency
                  and progress.
                properties:
                  preset:
                    type: string
                    enum:
                    - sglang
                    - triton
                    - vllm
                    description: An inference server whose latency metrics Joulie knows.
                  presetLatency:
                    type: string
                    enum:
                    - firstToken
                    - interToken
                    - request
                    description: Which of the preset's latencies counts. Without it, that of a whole request
                      does.
                  latency:
                    type: string
                    pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                    maxLength: 200
                    description: The name of a histogram of latencies.
                  unit:
                    type: string
                    enum:
                    - microseconds
                    - milliseconds
                    - seconds
                    description: The unit of that histogram. Without it, the unit is seconds.
                  progress:
                    type: string
                    pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                    maxLength: 200
                    description: The name of a counter of work, such as steps. It suits only pods that
                      run to completion.
                  objective:
                    type: object
                    description: The latency that the owner has promised.
                    required:
                    - threshold
                    properties:
                      threshold:
                        type: string
                        pattern: ^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(ms|s|m)$
                        maxLength: 16
                        description: The latency to stay within, like 250ms.
                      percentile:
                        type: number
                        minimum: 50
                        maximum: 99.99
                        description: The share of requests that must be within the threshold, which must
                          then be the end of one of the histogram's buckets. Without it, the mean must
                          be within the threshold.
                x-kubernetes-validations:
                - rule: '[has(self.preset), has(self.latency), has(self.progress)].exists_one(x, x)'
                  message: give exactly one of preset, latency and progress
                - rule: has(self.preset) || !has(self.presetLatency)
                  message: presetLatency needs a preset
                - rule: has(self.latency) || !has(self.unit)
                  message: unit needs latency
                - rule: '!has(self.progress) || !has(self.objective)'
                  message: an objective needs a latency or a preset
                - rule: '!has(self.preset) || self.preset != ''triton'' || (!has(self.presetLatency) ||
                    self.presetLatency == ''request'') && (!has(self.objective) || !has(self.objective.percentile))'
                  message: Triton gives only the mean latency of requests; drop presetLatency and percentile
          status:
            type: object
            description: The controller's report on the policy.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status answers.
              pods:
                type: integer
                description: The number of pods for which this is the closest policy.
              workloads:
                type: array
                items:
                  type: object
                  description: 'One workload with GPUs that the policy''s signal is for, and what has
                    been learned of it.


                    It is brought up to date at each change, and every ten minutes.'
                  required:
                  - name
                  - reason
                  - updatedAt
                  properties:
                    name:
                      type: string
                      description: The workload's kind and name, like Deployment/chat.
                    reason:
                      type: string
                      description: Why the workload has the limit that it has.
                    updatedAt:
                      type: string
                      format: date-time
                      description: When this entry was written.
                    pods:
                      type: integer
                      description: The number of its pods.
                    clockCeilingPct:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 100
                      description: The clock ceiling that the signal has set, apart from the short probes
                        at full speed. It is absent while the signal does not set the limit.
                    powerCapWatts:
                      type: number
                      description: The power cap for cards that take no clock ceiling. It slows them at
                        most as much.
                    limitedSeconds:
                      type: integer
                      description: The time for which the signal has kept the workload under a ceiling
                        or a cap.
                    measured:
                      type: object
                      description: The slowdown under one clock ceiling, from comparisons with the same
                        work unlimited.
                      required:
                      - slowdownPct
                      - uncertaintyPct
                      - clockCeilingPct
                      - comparisons
                      - measuredAt
                      properties:
                        slowdownPct:
                          type: number
                          description: The slowdown that was measured.
                        uncertaintyPct:
                          type: number
                          minimum: 0
                          description: The true slowdown is within this many points of the measured one,
                            with a confidence of about 95 %.
                        clockCeilingPct:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                          maximum: 100
                          exclusiveMaximum: true
                          description: The clock ceiling under which it was measured.
                        comparisons:
                          type: integer
                          description: The number of comparisons behind the figure.
                        measuredAt:
                          type: string
                          format: date-time
                          description: When it was measured.
                        latencySeconds:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                          description: The mean latency at which the figure holds.
                        underCap:
                          type: boolean
                          description: Whether a power cap took the place of the clock ceiling.
                    signalDigest:
                      type: string
                      description: A digest that tells which signal was measured.
                    heldUntil:
                      type: string
                      format: date-time
                      description: The time until which the workload stays at full speed for its objective.
                maxItems: 64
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
                description: Accepted is false if the namespace has too many policies, or is not trusted
                  with what this one states. Measuring is true while the signal sets the limit of any
                  workload.
          metadata:
            type: object
