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


              maxSlowdown is like 5%, and can only tighten the operator''s limit. consolidate is the consent
              to

              be evicted so that a node can be emptied, or its refusal. Of several policies that select
              a pod,

              the oldest counts. What it leaves out, but for the signal, comes from the namespace''s default.'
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
              class:
                type: string
                enum:
                - performance
                - standard
              maxSlowdown:
                type: string
                pattern: ^([0-9]{1,2}(\.[0-9]+)? ?%|0(\.[0-9]+)?)$
                maxLength: 16
              consolidate:
                type: boolean
              signal:
                type: object
                description: 'The metric that shows how fast the pods work. Give one of preset, latency
                  and progress.


                  latency names a histogram, in seconds unless unit says otherwise. progress names a counter
                  of

                  work, such as steps, and suits only pods that run to completion. presetLatency picks
                  among a

                  preset''s latencies, and defaults to that of a whole request.'
                properties:
                  preset:
                    type: string
                    enum:
                    - sglang
                    - triton
                    - vllm
                  presetLatency:
                    type: string
                    enum:
                    - firstToken
                    - interToken
                    - request
                  latency:
                    type: string
                    pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                    maxLength: 200
                  unit:
                    type: string
                    enum:
                    - microseconds
                    - milliseconds
                    - seconds
                  progress:
                    type: string
                    pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                    maxLength: 200
                  objective:
                    type: object
                    description: 'The latency that the owner has promised, like 250ms.


                      With a percentile, that share of requests must be within the threshold, which must
                      then be the

                      end of one of the histogram''s buckets. Without one, the mean must be.'
                    required:
                    - threshold
                    properties:
                      threshold:
                        type: string
                        pattern: ^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(ms|s|m)$
                        maxLength: 16
                      percentile:
                        type: number
                        minimum: 50
                        maximum: 99.99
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
            description: The controller's report on the policy. pods counts those for which it is the
              closest one.
            properties:
              observedGeneration:
                type: integer
              pods:
                type: integer
              workloads:
                type: array
                items:
                  type: object
                  description: 'One workload with GPUs that the policy''s signal is for, and what has
                    been learned of it.


                    clockCeilingPct is absent while the signal does not set the limit, and leaves out
                    the short

                    probes at full speed. Cards that take no ceiling get powerCapWatts, which slows them
                    at most as

                    much. limitedSeconds is the time that the signal has kept it under either.

                    signalDigest tells the signal that was measured, and heldUntil is how long it stays
                    at full

                    speed for its objective. It is brought up to date at each change, and every ten minutes.'
                  required:
                  - name
                  - reason
                  - updatedAt
                  properties:
                    name:
                      type: string
                    reason:
                      type: string
                    updatedAt:
                      type: string
                      format: date-time
                    pods:
                      type: integer
                    clockCeilingPct:
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                      maximum: 100
                    powerCapWatts:
                      type: number
                    limitedSeconds:
                      type: integer
                    measured:
                      type: object
                      description: 'The slowdown under one clock ceiling, from comparisons with the same
                        work unlimited.


                        The true figure is within uncertaintyPct of it, with a confidence of about 95
                        %. latencySeconds

                        is the mean latency at which it holds. With underCap, a power cap stood in for
                        the ceiling.'
                      required:
                      - slowdownPct
                      - uncertaintyPct
                      - clockCeilingPct
                      - comparisons
                      - measuredAt
                      properties:
                        slowdownPct:
                          type: number
                        uncertaintyPct:
                          type: number
                          minimum: 0
                        clockCeilingPct:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                          maximum: 100
                          exclusiveMaximum: true
                        comparisons:
                          type: integer
                        measuredAt:
                          type: string
                          format: date-time
                        latencySeconds:
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                        underCap:
                          type: boolean
                    signalDigest:
                      type: string
                    heldUntil:
                      type: string
                      format: date-time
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
