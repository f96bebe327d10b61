# Prometheus rules. `make generate` turns them into docs/reference/alerts.md.
groups:
  - name: joulie-nodes
    rules:
      - alert: JoulieCapNotApplied
        expr: |
          max by (node, component, result) (joulie_agent_cap_result{result=~"error|blocked"}) == 1
          unless on (node) joulie_node_sleep_phase == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A planned power cap is not in force.
          description: >-
            The {{ $labels.component }} cap of {{ $labels.node }} ends in {{ $labels.result }}.
            The cause is in `kubectl describe nodetwin {{ $labels.node }}`.
          remedy: >-
            The node may draw more than planned. `status.controlStatus` of its twin gives the
            remedy, and `joulie doctor` on the node shows what its hardware allows. If the node
            cannot be capped at all, remove its label `joulie.io/managed`.
      # The agent has already watched for three minutes, and a budget may have relied on this cap.
      - alert: JoulieCapNotBinding
        expr: |
          max by (node, component) (joulie_agent_ignored_caps) > 0
          unless on (node) joulie_node_sleep_phase == 1
        labels:
          severity: warning
        annotations:
          summary: A power cap reads back, but the hardware draws more.
          description: >-
            The {{ $labels.component }} cap of {{ $labels.node }} does not hold the draw.
            The figures are in `kubectl joulie node {{ $labels.node }}`.
          remedy: >-
            Look for a firmware setting that overrides the limit, and for a cap or a budget's
            `minCpuCapWatts` below what the device can reach. To see which limits hold, drain the
            node and run `joulie selftest`. The alert ends with a reboot, or after a day in which
            the cap was kept.
      - alert: JoulieAgentWritesBlocked
        expr: |
          sum by (node, object) (increase(joulie_agent_status_write_errors_total[10m])) > 0
          unless on (node) joulie_node_sleep_phase == 1
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: An agent cannot report to the API server.
          description: >-
            The agent of {{ $labels.node }} fails to write its {{ $labels.object }}.
            Its log has the API server's answer.
          remedy: >-
            The node's objects no longer show what is in force. Check the agent's RBAC and your
            admission policies. After an upgrade, apply the new CRDs, because Helm does not.
      - alert: JoulieTwinStale
        # The controller's clock sets the value, so it is not compared with that of Prometheus.
        expr: |
          max by (node) (
            joulie_twin_status_updated_timestamp_seconds
            and changes(joulie_twin_status_updated_timestamp_seconds[5m]) == 0
            and joulie_twin_status_updated_timestamp_seconds offset 5m
          )
          unless on (node) joulie_node_sleep_phase == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The scheduler no longer trusts a node's twin.
          description: >-
            The twin of {{ $labels.node }} has not been written for 10 minutes or more.
            Look for refused writes in the controller's log.
          remedy: >-
            The extender gives such a node a neutral score. If many nodes are affected, check the
            API server and the controller's `KUBE_CLIENT_QPS`.
      - alert: JoulieNodePowerNoData
        expr: |
          max by (source) (
            joulie_twin_nodes_power_source{source=~"prometheus-no-data|http-error|http-no-endpoint"}
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The power of some nodes is unknown.
          description: >-
            {{ $value }} node(s) have the power source {{ $labels.source }}.
            The controller logs its query at start.
          remedy: >-
            Caps still hold, but those nodes' headroom is unknown, their budgets are not measured,
            and the energy accounts have a gap. Their twins have this source in
            `status.powerMeasurement.source`. For `prometheus-no-data`, check `PROMETHEUS_ADDRESS`
            and run the logged query yourself. For `http-error`, read the endpoint's error in the
            controller's log. For `http-no-endpoint`, set `NODE_POWER_HTTP_ENDPOINT`.
      - alert: JoulieNodeFailedToWake
        expr: max by (node) (joulie_node_sleep_phase{phase="failed"}) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A node that Joulie put to sleep has not come back.
          description: >-
            {{ $labels.node }} did not wake, or shut down, in time.
            Check its BMC and its console.
          remedy: >-
            The time allowed is `SLEEP_TIMEOUT`. `kubectl describe node` shows the Event
            `WakeFailed` or `ShutdownFailed`. Run `joulie bmc check` to see whether the BMC accepts
            the credentials in its Secret, and make sure that the controller can reach it.
      - alert: JoulieControllerDown
        expr: absent(joulie_controller_leader == 1)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No controller leads, or none is scraped.
          description: >-
            Without one, no cap is lifted, no node wakes and no budget follows a new limit.
            The alerts on twins, sleep and budgets are silent too.
          remedy: >-
            The last plan stays in force meanwhile. Check the controller's pod and, if it has
            several replicas, its Lease. If it is running, check that Prometheus scrapes it.
  - name: joulie-budgets
    rules:
      - alert: JoulieBudgetOverLimit
        expr: max by (budget) (joulie_budget_measured_watts - joulie_budget_limit_watts) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A power budget is exceeded.
          description: >-
            The nodes of {{ $labels.budget }} draw {{ $value | printf "%.0f" }} W over its limit.
            Move work off them, then read `kubectl describe powerbudget {{ $labels.budget }}`.
          remedy: >-
            Drain or power off nodes first. If the condition `Guaranteed` is false, its message says
            why. If it is true, the nodes draw more beside their processors than was assumed, so
            raise `spec.hostWatts`. This alert can fire only while every node of the budget that is
            on has a reading.
      - alert: JoulieBudgetTooTight
        expr: min by (budget) (joulie_budget_feasible) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A power budget is below what caps can reach.
          description: >-
            The nodes of {{ $labels.budget }} can exceed its limit with every cap at its lowest,
            so new pods are held back. Raise the limit, or power nodes off and remove them from
            the budget.
          remedy: >-
            The budget's condition `Feasible` gives the watts that are missing. A node that you
            power off still counts at full power for as long as the budget selects it, unless Joulie
            put it to sleep.
      - alert: JoulieBudgetNotGuaranteed
        expr: |
          min by (budget) (joulie_budget_guaranteed) == 0
          unless on (budget) joulie_budget_feasible == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A power budget could be exceeded.
          description: >-
            The caps in force do not hold {{ $labels.budget }} within its limit in the worst case.
            The cause is in `kubectl describe powerbudget {{ $labels.budget }}`.
          remedy: >-
            Read the reason of the condition `Guaranteed`. For `UnknownHardware`, state the watts
            that its message names in the budget's spec. For `Lowering`, check the agents that have
            not confirmed their lower ceilings. For `NoNodes`, correct `spec.nodeSelector`. For
            `Released`, run `joulie resume`.
  - name: joulie-energy
    rules:
      # The cost has a series only where a price is set.
      - alert: JoulieEnergyUnpriced
        expr: |
          sum(rate(joulie_energy_unpriced_joules_total[5m])) > 0
          and count(joulie_energy_cost_total)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Energy is being accounted without a price.
          description: >-
            ENERGY_PRICE_QUERY has had no usable value for 30 minutes, so the cost is too low.
            Look for `input energy_price` in the controller's log.
          remedy: >-
            Run the query in Prometheus, and check its exporter. The energy of this time is counted,
            but it will not be priced later.
      - alert: JoulieEnergyNotStored
        expr: sum(rate(joulie_energy_account_failures_total[15m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The energy accounts are not being stored.
          description: >-
            What has not been stored may be lost if the leader stops.
            Look for `cannot store` or `cannot account` in the controller's log.
          remedy: >-
            Mend the cause before you restart the controller. After an upgrade, the usual cause is
            that the new CRDs have not been applied. If you want no accounts, set the chart's
            `energy.accounts` to `false`.
  - name: joulie-grid
    rules:
      # Twice the default ramp. Without a reading, nothing shows that the target is met.
      - alert: JoulieDemandResponseOverTarget
        expr: |
          max by (name) (joulie_demand_response_active) == 1
          and on (name) (joulie_demand_response_target_met == 0 or joulie_demand_response_measured == 0)
          unless on (name) joulie_demand_response_feasible == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The power is not under a DemandResponse's target.
          description: >-
            For 10 minutes the nodes have drawn more than {{ $labels.name }} allows, or had no reading.
            The cause is in `kubectl describe demandresponse {{ $labels.name }}`.
          remedy: >-
            If the condition `Measured` is false, mend the power readings, as for
            `JoulieNodePowerNoData`. Otherwise look for caps that are not applied, and check that
            `observeOnly` is off. Power above the target counts only once the ramp is over.
      - alert: JoulieDemandResponseInfeasible
        expr: |
          max by (name) (joulie_demand_response_active) == 1
          and on (name) joulie_demand_response_feasible == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A DemandResponse's target is below what shedding can reach.
          description: >-
            The target of {{ $labels.name }} cannot be met with all that it may shed.
            The lowest power is in `kubectl describe demandresponse {{ $labels.name }}`.
          remedy: >-
            Raise the object's `maxSlowdown`, give it a `maxPerformanceSlowdown`, let more Jobs be
            suspended, or stop work yourself.
      - alert: JoulieForecastStale
        expr: max by (forecast) (joulie_forecast_end_timestamp_seconds) < time()
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A forecast has run out.
          description: >-
            The forecast of {{ $labels.forecast }} has no value for the present or for any later hour.
            Look for `input {{ $labels.forecast }}_forecast` in the controller's log.
          remedy: >-
            Renew the series, or check that the controller's pod may reach its source.
      - alert: JoulieJobsOverdue
        expr: max(joulie_jobs_overdue) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Held Jobs have not been started by their deadlines.
          description: >-
            {{ $value }} Job(s) still wait past their joulie.io/start-within.
            Look for `cannot patch a Job` in the controller's log.
          remedy: >-
            The log has the API server's answer. Check the controller's role and your admission
            webhooks. With deferral off this alert never fires, and each Job that waits gets a
            warning Event instead.
