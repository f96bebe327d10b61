# test_alerts.py gives these to `promtool test rules`. A check without exp_alerts expects none.
tests:
  - name: a cap that stays blocked, beside one that recovers and one on a sleeping node
    interval: 1m
    input_series:
      - {series: 'joulie_agent_cap_result{node="a", component="gpu", result="blocked"}', values: 1x20}
      - {series: 'joulie_agent_cap_result{node="a", component="cpu", result="applied"}', values: 1x20}
      - {series: 'joulie_agent_cap_result{node="b", component="cpu", result="error"}', values: 1x10 0x10}
      - {series: 'joulie_agent_cap_result{node="c", component="cpu", result="error"}', values: 1x20}
      - {series: 'joulie_node_sleep_phase{node="c", phase="asleep"}', values: 1x20}
    alert_rule_test:
      - {alertname: JoulieCapNotApplied, eval_time: 14m}
      - alertname: JoulieCapNotApplied
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, component: gpu, result: blocked}
            exp_annotations:
              summary: A planned power cap is not in force.
              description: >-
                The gpu cap of a ends in blocked. The cause is in `kubectl describe nodetwin a`.

  - name: a cap that stops binding, beside one that holds
    interval: 1m
    input_series:
      - {series: 'joulie_agent_ignored_caps{node="a", component="gpu"}', values: 0x4 2x5}
      - {series: 'joulie_agent_ignored_caps{node="a", component="cpu"}', values: 0x10}
    alert_rule_test:
      - {alertname: JoulieCapNotBinding, eval_time: 4m}
      - alertname: JoulieCapNotBinding
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, component: gpu}
            exp_annotations:
              summary: A power cap reads back, but the hardware draws more.
              description: >-
                The gpu cap of a does not hold the draw. The figures are in `kubectl joulie node a`.

  - name: writes that keep failing, beside a short burst and a sleeping node
    interval: 1m
    input_series:
      - {series: 'joulie_agent_status_write_errors_total{node="a", object="NodeTwin"}', values: 0+1x30}
      - {series: 'joulie_agent_status_write_errors_total{node="b", object="NodeTwin"}', values: 0+1x5 5x25}
      - {series: 'joulie_agent_status_write_errors_total{node="c", object="NodeTwin"}', values: 0+1x30}
      - {series: 'joulie_node_sleep_phase{node="c", phase="asleep"}', values: 1x30}
    alert_rule_test:
      - {alertname: JoulieAgentWritesBlocked, eval_time: 20m}
      - alertname: JoulieAgentWritesBlocked
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, object: NodeTwin}
            exp_annotations:
              summary: An agent cannot report to the API server.
              description: >-
                The agent of a fails to write its NodeTwin. Its log has the API server's answer.

  - name: a twin that is not renewed, beside a fresh one and one that sleeps for 20 minutes
    interval: 1m
    input_series:
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="a"}', values: 0x11 720+60x18}
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="b"}', values: 0+60x30}
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="c"}', values: 0x23 1440+60x6}
      - {series: 'joulie_node_sleep_phase{node="c", phase="asleep"}', values: 1x15 stale}
      - {series: 'joulie_node_sleep_phase{node="c", phase="waking"}', values: _x16 1x4 stale}
    alert_rule_test:
      - {alertname: JoulieTwinStale, eval_time: 9m}
      - alertname: JoulieTwinStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The scheduler no longer trusts a node's twin.
              description: >-
                The twin of a has not been written for 10 minutes or more.
                Look for refused writes in the controller's log.
      - {alertname: JoulieTwinStale, eval_time: 23m}
      - {alertname: JoulieNodeFailedToWake, eval_time: 20m}

  - name: a controller whose clock is an hour behind or ahead, and a twin that is deleted
    interval: 1m
    input_series:
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="behind"}', values: -3600+60x20}
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="ahead"}', values: 3600x20}
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="gone"}', values: 0x8 stale}
    alert_rule_test:
      - alertname: JoulieTwinStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: ahead}
            exp_annotations:
              summary: The scheduler no longer trusts a node's twin.
              description: >-
                The twin of ahead has not been written for 10 minutes or more.
                Look for refused writes in the controller's log.

  - name: a node that fails to wake raises that alert alone
    interval: 1m
    input_series:
      - {series: 'joulie_twin_status_updated_timestamp_seconds{node="a"}', values: 0x20}
      - {series: 'joulie_node_sleep_phase{node="a", phase="failed"}', values: 1x20}
    alert_rule_test:
      - {alertname: JoulieTwinStale, eval_time: 20m}
      - alertname: JoulieNodeFailedToWake
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A node that Joulie put to sleep has not come back.
              description: >-
                a did not wake, or shut down, in time. Check its BMC and its console.

  - name: nodes without a reading, as the leader and a standby count them
    interval: 1m
    input_series:
      - {series: 'joulie_twin_nodes_power_source{pod="x", source="prometheus-no-data"}', values: 3x20}
      - {series: 'joulie_twin_nodes_power_source{pod="y", source="prometheus-no-data"}', values: 0x20}
      - {series: 'joulie_twin_nodes_power_source{pod="x", source="http-error"}', values: 0x20}
      - {series: 'joulie_twin_nodes_power_source{pod="x", source="static"}', values: 9x20}
    alert_rule_test:
      - {alertname: JoulieNodePowerNoData, eval_time: 14m}
      - alertname: JoulieNodePowerNoData
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, source: prometheus-no-data}
            exp_annotations:
              summary: The power of some nodes is unknown.
              description: >-
                3 node(s) have the power source prometheus-no-data.
                The controller logs its query at start.

  - name: a failover, and then no leader
    interval: 1m
    input_series:
      - {series: 'joulie_controller_leader{pod="x"}', values: 1x4 stale}
      - {series: 'joulie_controller_leader{pod="y"}', values: 0x5 1x13 0x15}
    alert_rule_test:
      - {alertname: JoulieControllerDown, eval_time: 19m}
      - alertname: JoulieControllerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller leads, or none is scraped.
              description: >-
                Without one, no cap is lifted, no node wakes and no budget follows a new limit.
                The alerts on twins, sleep and budgets are silent too.

  - name: a budget over its limit, beside a brief excess and one that is not measured
    interval: 1m
    input_series:
      - {series: 'joulie_budget_limit_watts{budget="a"}', values: 1000x5}
      - {series: 'joulie_budget_measured_watts{budget="a"}', values: 1000 1200.4x4}
      - {series: 'joulie_budget_limit_watts{budget="b"}', values: 1000 700x4}
      - {series: 'joulie_budget_measured_watts{budget="b"}', values: 900 900 690x3}
      - {series: 'joulie_budget_limit_watts{budget="c"}', values: 1000x5}
    alert_rule_test:
      - {alertname: JoulieBudgetOverLimit, eval_time: 2m}
      - alertname: JoulieBudgetOverLimit
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, budget: a}
            exp_annotations:
              summary: A power budget is exceeded.
              description: >-
                The nodes of a draw 200 W over its limit.
                Move work off them, then read `kubectl describe powerbudget a`.

  - name: a budget too tight, one without a guarantee, and a sound one
    interval: 1m
    input_series:
      - {series: 'joulie_budget_feasible{budget="tight"}', values: 0x9}
      - {series: 'joulie_budget_guaranteed{budget="tight"}', values: 0x9}
      - {series: 'joulie_budget_feasible{budget="open"}', values: 1x9}
      - {series: 'joulie_budget_guaranteed{budget="open"}', values: 0x9}
      - {series: 'joulie_budget_feasible{budget="sound"}', values: 1x9}
      - {series: 'joulie_budget_guaranteed{budget="sound"}', values: 0 1x8}
    alert_rule_test:
      - {alertname: JoulieBudgetTooTight, eval_time: 0m}
      - alertname: JoulieBudgetTooTight
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, budget: tight}
            exp_annotations:
              summary: A power budget is below what caps can reach.
              description: >-
                The nodes of tight can exceed its limit with every cap at its lowest,
                so new pods are held back. Raise the limit, or power nodes off and remove them from
                the budget.
      - {alertname: JoulieBudgetNotGuaranteed, eval_time: 4m}
      - alertname: JoulieBudgetNotGuaranteed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, budget: open}
            exp_annotations:
              summary: A power budget could be exceeded.
              description: >-
                The caps in force do not hold open within its limit in the worst case.
                The cause is in `kubectl describe powerbudget open`.

  - name: a price that is missing for a moment, and then for good
    interval: 1m
    input_series:
      - {series: joulie_energy_unpriced_joules_total, values: 0x4 9x39 9+9x40}
      - {series: 'joulie_energy_cost_total{currency="EUR"}', values: 5x90}
    alert_rule_test:
      - {alertname: JoulieEnergyUnpriced, eval_time: 40m}
      - {alertname: JoulieEnergyUnpriced, eval_time: 70m}
      - alertname: JoulieEnergyUnpriced
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Energy is being accounted without a price.
              description: >-
                ENERGY_PRICE_QUERY has had no usable value for 30 minutes, so the cost is too low.
                Look for `input energy_price` in the controller's log.

  - name: accounts for which no price is set
    interval: 1m
    input_series:
      - {series: joulie_energy_unpriced_joules_total, values: 0+9x60}
    alert_rule_test:
      - {alertname: JoulieEnergyUnpriced, eval_time: 60m}

  - name: a write of the accounts that fails once, and then for good
    interval: 1m
    input_series:
      - {series: joulie_energy_account_failures_total, values: 0x4 1x39 2+1x40}
    alert_rule_test:
      - {alertname: JoulieEnergyNotStored, eval_time: 40m}
      - alertname: JoulieEnergyNotStored
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The energy accounts are not being stored.
              description: >-
                What has not been stored may be lost if the leader stops.
                Look for `cannot store` or `cannot account` in the controller's log.

  - name: targets that are met, not yet due, missed, unmeasured, out of reach and yet to come
    interval: 1m
    input_series:
      - {series: 'joulie_demand_response_active{name="met"}', values: 1x15}
      - {series: 'joulie_demand_response_target_met{name="met"}', values: 0x4 1x10}
      - {series: 'joulie_demand_response_feasible{name="met"}', values: 0 1x14}
      - {series: 'joulie_demand_response_active{name="ramping"}', values: 1x15}
      - {series: 'joulie_demand_response_measured{name="ramping"}', values: 1x15}
      - {series: 'joulie_demand_response_active{name="missed"}', values: 1x15}
      - {series: 'joulie_demand_response_target_met{name="missed"}', values: 0x15}
      - {series: 'joulie_demand_response_feasible{name="missed"}', values: 1x15}
      - {series: 'joulie_demand_response_active{name="blind"}', values: 1x15}
      - {series: 'joulie_demand_response_measured{name="blind"}', values: 0x15}
      - {series: 'joulie_demand_response_active{name="deep"}', values: 1x15}
      - {series: 'joulie_demand_response_target_met{name="deep"}', values: 0x15}
      - {series: 'joulie_demand_response_feasible{name="deep"}', values: 0x15}
      - {series: 'joulie_demand_response_active{name="later"}', values: 0x15}
      - {series: 'joulie_demand_response_measured{name="later"}', values: 0x15}
      - {series: 'joulie_demand_response_feasible{name="later"}', values: 0x15}
    alert_rule_test:
      - {alertname: JoulieDemandResponseOverTarget, eval_time: 9m}
      - alertname: JoulieDemandResponseOverTarget
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, name: missed}
            exp_annotations:
              summary: The power is not under a DemandResponse's target.
              description: >-
                For 10 minutes the nodes have drawn more than missed allows, or had no reading.
                The cause is in `kubectl describe demandresponse missed`.
          - exp_labels: {severity: critical, name: blind}
            exp_annotations:
              summary: The power is not under a DemandResponse's target.
              description: >-
                For 10 minutes the nodes have drawn more than blind allows, or had no reading.
                The cause is in `kubectl describe demandresponse blind`.
      - {alertname: JoulieDemandResponseInfeasible, eval_time: 1m}
      - alertname: JoulieDemandResponseInfeasible
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, name: deep}
            exp_annotations:
              summary: A DemandResponse's target is below what shedding can reach.
              description: >-
                The target of deep cannot be met with all that it may shed.
                The lowest power is in `kubectl describe demandresponse deep`.

  - name: a Job that is late for a moment, and then two for good
    interval: 1m
    input_series:
      - {series: joulie_jobs_overdue, values: 0 1x2 0x5 2x9}
    alert_rule_test:
      - {alertname: JoulieJobsOverdue, eval_time: 14m}
      - alertname: JoulieJobsOverdue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Held Jobs have not been started by their deadlines.
              description: >-
                2 Job(s) still wait past their joulie.io/start-within.
                Look for `cannot patch a Job` in the controller's log.

  - name: a forecast that is renewed a little late, and one that is not
    interval: 1m
    input_series:
      - {series: 'joulie_forecast_end_timestamp_seconds{forecast="carbon"}', values: 600x19 9000x20}
      - {series: 'joulie_forecast_end_timestamp_seconds{forecast="price"}', values: 600x40}
    alert_rule_test:
      - {alertname: JoulieForecastStale, eval_time: 25m}
      - alertname: JoulieForecastStale
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, forecast: price}
            exp_annotations:
              summary: A forecast has run out.
              description: >-
                The forecast of price has no value for the present or for any later hour.
                Look for `input price_forecast` in the controller's log.
