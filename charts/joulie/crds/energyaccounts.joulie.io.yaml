# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: energyaccounts.joulie.io
spec:
  group: joulie.io
  scope: Cluster
  names:
    kind: EnergyAccount
    listKind: EnergyAccountList
    singular: energyaccount
    plural: energyaccounts
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Day
      type: string
      jsonPath: .spec.day
    - name: By
      type: string
      jsonPath: .spec.by
    - name: kWh
      type: number
      jsonPath: .spec.total.kWh
    - name: Cost
      type: number
      jsonPath: .spec.total.cost
    - name: Currency
      type: string
      jsonPath: .spec.terms.currency
    - name: Through
      type: string
      jsonPath: .spec.through
    schema:
      openAPIV3Schema:
        type: object
        description: The energy that the managed nodes used on one day, and who used it.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: 'The totals of a time that lies within one day.


              By namespace or workload, the rows and idle add up to the total, and so do the teams and
              idle.

              By node, the rows include the idle energy.'
            required:
            - day
            - by
            - since
            - through
            properties:
              day:
                type: string
                pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}$
                description: The day, like 2026-12-31.
              by:
                type: string
                enum:
                - namespace
                - node
                - workload
                description: What the rows are.
              since:
                type: string
                format: date-time
                description: The beginning of the time that is counted.
              through:
                type: string
                format: date-time
                description: The end of the time that is counted.
              suspended:
                type: boolean
                description: Whether the cluster was released, or had no managed node, after that time.
              terms:
                type: object
                description: The settings under which an account is kept. When they change, another account
                  begins.
                properties:
                  timeZone:
                    type: string
                    description: The time zone of the day.
                  currency:
                    type: string
                    description: The currency of every cost.
                  carbonKind:
                    type: string
                    enum:
                    - life-cycle
                    - location-based
                    - marginal
                    - market-based
                    description: The kind of factor behind every carbon figure.
                  teamLabel:
                    type: string
                    description: The label that names a team.
                  whatIf:
                    type: boolean
                    description: Whether nothing was enforced, so that the saving is what would have been
                      saved.
              total:
                type: object
                description: All the energy of the managed nodes.
                properties:
                  name:
                    type: string
                    description: The namespace, workload, node or team that used the energy. The totals
                      have no name.
                  kWh:
                    type: number
                    description: The energy at the servers' power supplies.
                  cost:
                    type: number
                    description: The cost, in the currency of the account's terms.
                  carbonKg:
                    type: number
                    description: The kilograms of CO2e.
              idle:
                type: object
                description: The energy that is charged to no pod.
                properties:
                  name:
                    type: string
                    description: The namespace, workload, node or team that used the energy. The totals
                      have no name.
                  kWh:
                    type: number
                    description: The energy at the servers' power supplies.
                  cost:
                    type: number
                    description: The cost, in the currency of the account's terms.
                  carbonKg:
                    type: number
                    description: The kilograms of CO2e.
              facilityKWh:
                type: number
                description: The total with the facility's share, by the PUE.
              coverage:
                type: object
                description: How much of the total is known in which way.
                properties:
                  nodeHours:
                    type: number
                    description: The time that the account covers, added up over its nodes.
                  gapNodeHours:
                    type: number
                    description: The time in which a node gave no reading, added up over the nodes.
                  gapKWh:
                    type: number
                    description: A guess at the energy of those gaps. It is in no total.
                  estimatedKWh:
                    type: number
                    description: The energy that no meter read, such as the rest of a host beside its
                      processors.
                  byRequestsKWh:
                    type: number
                    description: The energy that went to pods by their requests, for want of a reading
                      of their use.
                  unpricedKWh:
                    type: number
                    description: The energy that adds nothing to the cost, because no price was known.
                  noCarbonKWh:
                    type: number
                    description: The energy that adds nothing to the carbon, because no intensity was
                      known.
              saved:
                type: object
                description: 'An estimate of the facility''s energy that was saved. It is never a measurement.


                  The saving is the sum of the parts for sleep, limits and placement.'
                properties:
                  baselineKWh:
                    type: number
                    description: The energy of the same work with every node on, no limits, and pods spread
                      as kube-scheduler does by default.
                  sleepKWh:
                    type: number
                    description: The part that sleeping nodes saved.
                  limitsKWh:
                    type: number
                    description: The part that power caps and clock ceilings saved.
                  placementKWh:
                    type: number
                    description: The part that the choice of nodes saved.
                  lowKWh:
                    type: number
                    description: The lower end of the estimate's range.
                  highKWh:
                    type: number
                    description: The upper end of the estimate's range.
                  cost:
                    type: number
                    description: The cost that was saved.
                  carbonKg:
                    type: number
                    description: The kilograms of CO2e that were saved.
              shed:
                type: object
                description: 'The hours within the windows of DemandResponses, and the energy below their
                  baselines.


                  That energy is the servers''. It is put off and not saved, since most of the work is
                  done later.

                  A dry run does not count, and neither does time in which nothing is enforced.'
                properties:
                  hours:
                    type: number
                    description: The time within the windows of DemandResponses.
                  kWh:
                    type: number
                    description: The energy below their baselines.
              deferred:
                type: object
                description: 'The servers'' energy for Jobs that were held, and an estimate of what holding
                  them avoided.


                  The cost and the carbon include the facility''s share, and may be negative. A Job counts
                  if it

                  was held for a minute or more.'
                properties:
                  kWh:
                    type: number
                    description: The energy that those Jobs used.
                  avoidedCost:
                    type: number
                    description: The cost had each Job started when it was created, less the cost when
                      it ran.
                  avoidedCarbonKg:
                    type: number
                    description: The same difference in kilograms of CO2e.
                  unpricedKWh:
                    type: number
                    description: The energy that adds nothing to avoidedCost, because the price was unknown
                      at one of the two times.
                  noCarbonKWh:
                    type: number
                    description: The energy that adds nothing to avoidedCarbonKg, because the intensity
                      was unknown at one of the two times.
              rows:
                type: array
                items:
                  type: object
                  description: Energy at the servers' power supplies. Its cost and carbon include the
                    facility's share.
                  properties:
                    name:
                      type: string
                      description: The namespace, workload, node or team that used the energy. The totals
                        have no name.
                    kWh:
                      type: number
                      description: The energy at the servers' power supplies.
                    cost:
                      type: number
                      description: The cost, in the currency of the account's terms.
                    carbonKg:
                      type: number
                      description: The kilograms of CO2e.
                description: Each namespace, workload or node. A workload's name is namespace/Kind/name.
                  There is room for at least 1,000 rows, and beyond that the smallest are added up as
                  (others).
              teams:
                type: array
                items:
                  type: object
                  description: Energy at the servers' power supplies. Its cost and carbon include the
                    facility's share.
                  properties:
                    name:
                      type: string
                      description: The namespace, workload, node or team that used the energy. The totals
                        have no name.
                    kWh:
                      type: number
                      description: The energy at the servers' power supplies.
                    cost:
                      type: number
                      description: The cost, in the currency of the account's terms.
                    carbonKg:
                      type: number
                      description: The kilograms of CO2e.
                description: Each team. Pods without one are in the team (none).
          metadata:
            type: object
