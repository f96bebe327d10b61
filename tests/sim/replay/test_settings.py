"""Every variable is either replayed or known to decide nothing, and replaying it has an effect."""

import random
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import NamedTuple

import msgspec
import numpy as np
import pytest

from joulie.agent.settings import Settings as AgentSettings
from joulie.api.errors import InputError
from joulie.api.units import HOUR
from joulie.config.services import SignalSpec
from joulie.config.settings import declared
from joulie.controller.settings import Settings as ControllerSettings
from joulie.extender.settings import Settings as ExtenderSettings
from joulie.service.logs import LogSettings
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.settings import AGENT_INTERVAL, DECIDING, ReplaySettings, replay_variables
from joulie.sim.world.facility import Climate
from joulie.sim.world.inputs.budgets import NamedBudget
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.machines import Machine
from joulie.sim.world.services import Service
from joulie.sim.world.workloads.scenario import load_scenario
from tests.sim.replay.test_job_controller import event

SERVICES = {
    "controllerManager": ControllerSettings,
    "schedulerExtender": ExtenderSettings,
    "agent": AgentSettings,
}

# For each service and reason, the variables that change no decision in a simulated cluster.
NOT_DECIDING = {
    "controllerManager": {
        "--policies chooses it": "POLICY_TYPE",
        "they say how it serves and logs": "METRICS_ADDR LOG_LEVEL",
        "replay stores no accounts": """
            ENERGY_ACCOUNTS ENERGY_TEAM_LABEL ENERGY_WHAT_IF ENERGY_LEVERS
            ENERGY_STORE_INTERVAL ENERGY_RETENTION_DAYS ENERGY_DETAIL_DAYS""",
        "there is one replica": "LEADER_ELECT",
        "writes take a fixed time, however many there are": """
            KUBE_CLIENT_QPS KUBE_CLIENT_BURST BUDGET_QPS""",
        "they say where to find a reading, which in replay is always found": """
            PROMETHEUS_ADDRESS PROMETHEUS_BEARER_TOKEN_FILE PROMETHEUS_CA_FILE
            PROMETHEUS_NAME_TRANSLATION PROMETHEUS_RESOURCE_ATTRIBUTES NODE_POWER_PRESET
            NODE_POWER_NODE_LABEL NODE_POWER_PROMETHEUS_ADDRESS NODE_POWER_PROMETHEUS_QUERY
            PROMETHEUS_HEADERS PROMETHEUS_USE_PARTIAL_ANSWERS
            NODE_POWER_HTTP_ENDPOINT FACILITY_PROMETHEUS_ADDRESS FACILITY_PRESET
            FACILITY_AMBIENT_TEMP_QUERY FACILITY_IT_POWER_QUERY
            SIGNAL_NAMESPACE_LABEL SIGNAL_POD_LABEL SIGNAL_CLUSTER_LABELS HOST_POWER_QUERY
            HOST_POWER_NODE_LABEL HOST_POWER_OTEL HOST_POWER_BMC HOST_POWER_BMC_INTERVAL""",
        "they only feed statuses and metrics": """
            FACILITY_COOLING_POWER_QUERY FACILITY_RACK_POWER_QUERY""",
        "they only price the accounts": """
            ENERGY_PRICE_QUERY ENERGY_PRICE_UNIT ENERGY_PUE ENERGY_PUE_QUERY ENERGY_CARBON_INTENSITY
            ENERGY_CARBON_KIND""",
        "replay takes its forecasts from --prices and --carbon": """
            PRICE_FORECAST PRICE_FORECAST_UNIT CARBON_FORECAST FORECAST_INTERVAL
            ENERGY_CHARTS_ADDRESS CARBON_INTENSITY_GB_ADDRESS""",
        "every simulated node breathes the same air": """
            FACILITY_ZONE_AMBIENT_TEMP_QUERY FACILITY_NODE_INLET_TEMP_QUERY""",
        "replay has no carbon signal, and says so of a budget that needs one": """
            FACILITY_CARBON_INTENSITY_QUERY FACILITY_CARBON_INTENSITY_UNIT
            FACILITY_CARBON_INTENSITY_SIGNAL""",
    },
    "schedulerExtender": {
        "--policies chooses it": "POLICY_TYPE",
        "they say how it serves and logs": """
            EXTENDER_ADDR METRICS_ADDR EXTENDER_TLS_CERT_FILE EXTENDER_TLS_KEY_FILE CACHE_TTL
            LOG_LEVEL""",
    },
    "agent": {
        "the chart gives it the controller's value, and replay follows that one": """
            RESERVED_LABEL_KEY HARDWARE_CATALOG_PATH""",
        "they say how it serves and logs": "METRICS_ADDR LOG_LEVEL",
        "every simulated node has an agent of its own": """
            AGENT_MODE NODE_NAME POOL_NODE_SELECTOR POOL_SHARDS POOL_SHARD_ID POD_NAME""",
        "they say where to find the hardware, which in replay is always found": """
            HOST_SYS_ROOT HOST_PROC_ROOT POD_RESOURCES_SOCKET TELEMETRY_CPU_HTTP_ENDPOINT
            TELEMETRY_CPU_CONTROL_HTTP_ENDPOINT TELEMETRY_GPU_CONTROL_HTTP_ENDPOINT
            HOST_POWER_ACPI""",
        "nothing fails, hangs or restarts in replay": """
            SPEC_READ_TIMEOUT TELEMETRY_HTTP_TIMEOUT_SECONDS GPU_TOOL_TIMEOUT STATE_DIR
            GOVERNOR_RESTORE_ON_EXIT""",
        "writes take a fixed time, however many there are": "KUBE_CLIENT_QPS KUBE_CLIENT_BURST",
        "it is for a host's CPUs that take no cap, and simulated ones all do": "DVFS_MIN_FREQ_KHZ",
        "it has no effect anywhere": "TELEMETRY_GPU_CONTROL_MODE",
        "they say how metrics are pushed, and in replay every reading arrives": """
            OTEL_EXPORTER_OTLP_ENDPOINT OTEL_EXPORTER_OTLP_METRICS_ENDPOINT
            OTEL_EXPORTER_OTLP_PROTOCOL OTEL_EXPORTER_OTLP_METRICS_PROTOCOL
            OTEL_EXPORTER_OTLP_HEADERS OTEL_EXPORTER_OTLP_METRICS_HEADERS
            OTEL_EXPORTER_OTLP_TIMEOUT OTEL_EXPORTER_OTLP_METRICS_TIMEOUT
            OTEL_EXPORTER_OTLP_COMPRESSION OTEL_EXPORTER_OTLP_METRICS_COMPRESSION
            OTEL_METRIC_EXPORT_INTERVAL OTEL_METRICS_EXPORTER OTEL_SDK_DISABLED OTEL_SERVICE_NAME
            OTEL_RESOURCE_ATTRIBUTES""",
    },
}

H100, BUSY = "NVIDIA_H100_SXM", WorkProfile(cpu_utilization=1, gpu_utilization=1)
CATALOG = resources.files("joulie.config").joinpath("catalog.yaml").read_text("utf-8")


def gpu_node(name, model=H100, **tags):
    return Machine(name, "INTEL_XEON_GOLD_6530", 2, 64, 512, model, 4, model, labels=tags)


def cpu_node(name, model="AMD_EPYC_9654"):
    return Machine(name, model, 2, 128, 512)


def some_jobs():
    """Two bursts of mixed work, with a pause between them in which nodes can sleep."""
    chance, jobs = random.Random(1), []
    for index in range(60):
        submit_s = index // 30 * 1.5 * HOUR + chance.uniform(0, 1200)
        seconds, gpus = chance.uniform(300, 1200), chance.choice([0, 0, 1, 2])
        work, cores = ((0, seconds), 8) if gpus else ((seconds, 0), chance.choice([32, 64]))
        job = Job(f"job-{index}", submit_s, *work, cores, 16, gpus, performance=index % 5 == 0)
        jobs.append(job if gpus else replace(job, profile=BUSY))
    return jobs


FLEET = [gpu_node(f"gpu-{i}", card="mine") for i in range(4)]
FLEET += [gpu_node("gpu-4", "NVIDIA_L40S", old="true")]
FLEET += [cpu_node(f"cpu-{i}") for i in range(4)] + [cpu_node("cpu-4", "INTEL_XEON_GOLD_6530")]
JOBS = some_jobs()
REPLICA = Job("web", 0, 0, 0, 4, 8, owner="web", service=True)
SERVICE = Service(REPLICA, (20,), end_s=3 * HOUR, startup_s=90)
ON_GPUS = [
    Service(replace(REPLICA, owner=name, gpus=1, signal=signal), (2,), (0.6,), end_s=HOUR)
    for name, signal in (("measured", SignalSpec()), ("bounded", None))
]
WINDOW = {"start": "00:15", "end": "00:45", "limitWatts": 16_000}
BUDGET = {"name": "all", "nodeSelector": {}, "limitWatts": 20_000, "windows": [WINDOW]}


class Setup(NamedTuple):
    """A policy, with the variables and the budget under which another variable matters."""

    policy: str
    variables: str = ""
    budgeted: bool = False
    services: str = ""  # `cpu` or `gpu`, in place of the jobs
    opts_in: bool = False  # two jobs that opt in, and an event, in place of the jobs


STATIC, QUEUE, ADAPTIVE = Setup("static_partition"), Setup("queue_aware_v1"), Setup("adaptive")
SMALL_QUEUE = Setup("queue_aware_v1", "QUEUE_HP_BASE_FRAC=0.2")
IN_WATTS = Setup("static_partition", "CPU_WRITE_ABSOLUTE_CAPS=true")
PRESETS = Setup("static_partition", "GOVERNOR_CONTROL=all GOVERNOR_WRITES=true")
BY_PRODUCT = Setup("clock80", 'GPU_GOVERNOR_MODEL_PRESETS_JSON={"mine":{"eco":""}}')
HTTP = Setup("static_partition", "TELEMETRY_CPU_CONTROL=http CPU_ECO_CAP_PCT_OF_MAX=45")
DVFS = Setup("static_partition", f"{HTTP.variables} TELEMETRY_CPU_CONTROL_MODE=dvfs")
FACILITY = Setup("static_partition", "ENABLE_FACILITY_METRICS=true")
EAGER_SLEEP = Setup("adaptive", "SLEEP_AFTER=1m SLEEP_SPARE=0 SLEEP_HOLD_PER_POD=0s")
SCATTERED = Setup("adaptive", services="cpu")
BUDGETED = Setup("budgets-only", budgeted=True)
TARIFF = 'ENERGY_TARIFF=[{"start":"01:00","end":"01:30","price":0.1}]'
OPTED_IN = Setup("adaptive-awake", f"{TARIFF} ENERGY_PRICE=0.4 ENERGY_CURRENCY=EUR", opts_in=True)
OPTING_IN = [
    Job("waits", 0, 600, 0, 8, 16, start_within_s=2 * HOUR),
    Job("gives-way", 0, 0, 1200, 8, 16, 4, profile=BUSY, suspendable=True),
]

# Each assignment changes the outcome of a replay under the setup that it is listed for.
EFFECTS = {
    STATIC: """
        STATIC_HP_FRAC=0.3 NODE_SELECTOR=!old RESERVED_LABEL_KEY=old RECONCILE_INTERVAL=30s
        CPU_ECO_CAP_PCT_OF_MAX=40 CPU_PERFORMANCE_CAP_PCT_OF_MAX=40 CPU_WRITE_ABSOLUTE_CAPS=true
        GPU_ECO_CAP_PCT_OF_MAX=40 GPU_PERFORMANCE_CAP_PCT_OF_MAX=50 PERFORMANCE_CAP_WATTS=80
        SIMULATE_ONLY=true TELEMETRY_CPU_CONTROL=none TELEMETRY_GPU_CONTROL=none
        NODE_POWER_SOURCE=http NODE_POWER_SOURCE=static NODE_POWER_SCOPE=host
        PROMETHEUS_RATE_WINDOW=1m TELEMETRY_CPU_SOURCE=none ENABLE_FACILITY_METRICS=true
        EXTENDER_WEIGHT=10 BURST_WINDOW=0 TWIN_STALENESS_THRESHOLD=20s MARGINAL_CPU_UTIL_COEFF=0.1
        MARGINAL_GPU_UTIL_COEFF_STANDARD=0.1 MARGINAL_GPU_UTIL_COEFF_PERFORMANCE=3""",
    QUEUE: "QUEUE_HP_BASE_FRAC=0.2 QUEUE_HP_MIN=8 QUEUE_HP_MAX=4",
    SMALL_QUEUE: "QUEUE_PERF_PER_HP_NODE=1",
    IN_WATTS: "ECO_CAP_WATTS=200",
    Setup("static_partition", "TELEMETRY_GPU_CONTROL=none CPU_ECO_CAP_PCT_OF_MAX=30"): """
        CPU_ECO_CAP_ON_UNCAPPABLE_GPU_NODES=true""",
    PRESETS: """
        GOVERNOR_CONTROL=gpu GOVERNOR_CONTROL=cpu GOVERNOR_WRITES=false
        CPU_GOVERNOR_ECO_PRESET=balanced CPU_GOVERNOR_PERFORMANCE_PRESET=efficiency
        CPU_GOVERNOR_ECO_BOOST=off CPU_GOVERNOR_ON_GPU_NODES=true GPU_GOVERNOR_ECO_PRESET=
        GPU_GOVERNOR_PERFORMANCE_PRESET=efficient GPU_GOVERNOR_ECO_CEILING_PCT_OF_MAX=60
        GPU_GOVERNOR_MODEL_PRESETS_JSON={"NVIDIA_H100_SXM":{"ecoCeilingPctOfMax":60}}""",
    BY_PRODUCT: "GPU_PRODUCT_LABEL_KEYS=card",
    HTTP: "TELEMETRY_CPU_CONTROL_MODE=dvfs",
    DVFS: f"""
        DVFS_EMA_ALPHA=1 DVFS_HIGH_MARGIN_W=100 DVFS_LOW_MARGIN_W=100 DVFS_STEP_PCT=30
        DVFS_COOLDOWN=3m DVFS_TRIP_COUNT=6 {AGENT_INTERVAL}=1m""",
    FACILITY: "FACILITY_POLL_INTERVAL=24h",
    ADAPTIVE: """
        GOVERNOR_CONTROL=off GOVERNOR_WRITES=false SIMULATE_ONLY=true EXTENDER_WEIGHT=1
        CPU_PERFORMANCE_CAP_PCT_OF_MAX=40 GPU_PERFORMANCE_CAP_PCT_OF_MAX=50
        ADAPTIVE_POOL=false ADAPTIVE_POOL_HOLD=1h ADAPTIVE_CAPS=false ADAPTIVE_MAX_SLOWDOWN=3%
        ADAPTIVE_STANDBY=true PERFORMANCE_NAMESPACES=prod SLEEP_MIN_AWAKE=[{"nodes":10}]
        ADAPTIVE_PLACEMENT=false ADAPTIVE_SLEEP=false NODE_NAME=gpu-3 PROMETHEUS_RATE_WINDOW=1m
        SLEEP_AFTER=30m SLEEP_RECHECK=5m SLEEP_SPARE=0 SLEEP_MAX_PCT_PER_MINUTE=100
        HARDWARE_CATALOG_PATH=CATALOG ADAPTIVE_PER_GPU=false ENFORCE_NODE_SELECTOR=pilot""",
    EAGER_SLEEP: """
        SLEEP_HOLD_PER_POD=2h SLEEP_TIMEOUT=2m SLEEP_MAX_CYCLES_PER_DAY=1
        WAKE_MAX_PCT_PER_MINUTE=1 SLEEP_MAX_DURATION=5m""",
    SCATTERED: """
        ADAPTIVE_CONSOLIDATE=false CONSOLIDATE_DRY_RUN=true CONSOLIDATE_MIN_GAIN=9000
        CONSOLIDATE_MIN_GAIN_PER_POD=9000 CONSOLIDATE_MAX_NODES=3 CONSOLIDATE_MAX_MOVES_PER_DAY=1
        CONSOLIDATE_HOURS=[{"start":"02:00","end":"03:00"}] CONSOLIDATE_TIMEOUT=1m""",
    Setup("adaptive", services="gpu"): """
        ADAPTIVE_GPU_USAGE=false ADAPTIVE_SIGNALS=false ADAPTIVE_SIGNAL_WINDOW=8m SIGNAL_NOISE=0""",
    Setup("adaptive-no-extender"): "ADAPTIVE_SPREAD_NODES=1",
    Setup("adaptive-no-extender", "SLEEP_AFTER=0s"): "ADAPTIVE_STANDBY_PER_MINUTE=1",
    Setup("binpack-sleep"): "BINPACK_SLEEP_AFTER=1m",
    OPTED_IN: f"""
        DEFERRAL=false DEFERRAL_GOAL=carbon DEFERRAL_JOB_DURATION=2h ENERGY_PRICE=0.05
        {TARIFF.replace("01:00", "00:45")} ENERGY_TIME_ZONE=Asia/Tokyo
        DEMAND_RESPONSE_SUSPEND_JOBS=false""",
    BUDGETED: f"BUDGET_LEAD=10m {AGENT_INTERVAL}=1m",
}
CASES = [(setup, change) for setup, changes in EFFECTS.items() for change in changes.split()]

# Replay hands these to the planners and to values.yaml, but no simulated fleet shows their effect.
WITHOUT_EFFECT = {
    "RACK_CAPACITY_WATTS=100": "it only scales the PSU stress in a twin's status",
    "ENERGY_CURRENCY=CHF": "a price is refused without it",
    "POD_NAMESPACE=default": "its pods pass a budget that is too tight, and none is",
    "POWER_PROFILE_LABEL=profile": "a job's class comes from its trace, not from a pod's affinity",
    'GPU_MODEL_CAPS_JSON={"NVIDIA_L40S":{"maxCapWatts":99}}': "agents report their GPUs' range",
    "GPU_WRITE_ABSOLUTE_CAPS=true": "controller and agent make the same watts of a percentage",
    "GPU_GOVERNOR_SUSTAINED_ONLY_MULTI_GPU=true": "`sustained` lowers no simulated clock",
}


@cache
def outcome(setup, *changes):
    """The energy of a replay, and when each job ended."""
    variables = dict(each.split("=", 1) for each in (*setup.variables.split(), *changes))
    result = simulate(
        FLEET,
        [] if setup.services else OPTING_IN if setup.opts_in else JOBS,
        setup.policy,
        seed=1,
        services={"": [], "cpu": [SERVICE], "gpu": ON_GPUS}[setup.services],
        climate=Climate(mean_c=30, amplitude_c=15, period_h=2),
        settings=ReplaySettings(variables),
        budgets=[msgspec.convert(BUDGET, NamedBudget)] * setup.budgeted,
        demand_responses=[event(600, 900, reduce_percent=60, recovery="0s")] * setup.opts_in,
    )
    assert np.isfinite(result.end_s).all()
    return np.array([result.it_energy_j, *result.end_s])


@pytest.mark.parametrize("service", SERVICES)
def test_every_variable_is_deciding_or_listed_with_the_reason_why_not(service):
    names = {
        variable.name for each in (SERVICES[service], LogSettings) for variable in declared(each)
    }
    deciding = [name.removeprefix(f"{service}.env.") for name in DECIDING[service]]
    listed = " ".join(NOT_DECIDING[service].values()).split()
    assert sorted(deciding + listed) == sorted(names)


def test_every_variable_that_replay_reads_has_its_effect_shown_or_its_lack_explained():
    shown = {change.partition("=")[0] for _, change in CASES}
    explained = {change.partition("=")[0] for change in WITHOUT_EFFECT}
    assert shown ^ explained == replay_variables().keys() >= set().union(*DECIDING.values())


@pytest.mark.slow
@pytest.mark.parametrize(("setup", "change"), CASES, ids=[f"{s.policy}-{c}" for s, c in CASES])
def test_a_deciding_variable_changes_the_outcome(setup, change, tmp_path):
    if change.endswith("=CATALOG"):
        path = tmp_path / "catalog.yaml"
        path.write_text(CATALOG.replace("cpuPowerExponent: 1.735", "cpuPowerExponent: 2.5"))
        change = change.replace("=CATALOG", f"={path}")
    assert not np.allclose(outcome(setup, change), outcome(setup), rtol=1e-7)


def test_those_said_to_be_without_effect_have_none():
    sustained = PRESETS._replace(variables=f"{PRESETS.variables} GPU_GOVERNOR_ECO_PRESET=sustained")
    assert outcome(sustained, *WITHOUT_EFFECT) == pytest.approx(outcome(sustained))


def test_a_variable_that_is_set_to_its_default_changes_nothing():
    defaults = ("SLEEP_AFTER=10m", "GOVERNOR_CONTROL=gpu", "EXTENDER_WEIGHT=10")
    assert np.array_equal(outcome(ADAPTIVE, *defaults), outcome(ADAPTIVE))


def test_adaptive_chooses_its_own_eco_caps_as_it_does_in_a_cluster():
    eco_caps = ("CPU_ECO_CAP_PCT_OF_MAX=30", "GPU_ECO_CAP_PCT_OF_MAX=30")
    assert np.array_equal(outcome(ADAPTIVE, *eco_caps), outcome(ADAPTIVE))


def test_a_cpu_cap_waits_until_the_rate_window_shows_the_new_work():
    def slowdown(window):
        jobs = [Job(f"job-{i}", 0, 1200, 0, 128, 16, profile=BUSY) for i in range(4)]
        machines = [cpu_node(f"cpu-{i}") for i in range(4)]
        settings = ReplaySettings({"PROMETHEUS_RATE_WINDOW": window})
        result = simulate(machines, jobs, "adaptive-awake", 1, settings=settings)
        return ((result.end_s - result.start_s) / result.ideal_s - 1).max()

    assert slowdown("1m") > slowdown("10m") > slowdown("20m") == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("policy", ["clock80", "adaptive-awake"])
@pytest.mark.parametrize(
    ("model", "has_ceiling"),
    [
        (H100, True),
        ("NVIDIA_A100", True),
        ("AMD_INSTINCT_MI300X", True),
        ("NVIDIA_V100", False),
        ("NVIDIA_T4", False),
        ("AMD_RADEON_PRO_W7900", False),
    ],
)
def test_a_gpu_has_a_clock_ceiling_only_if_the_real_one_would(model, has_ceiling, policy):
    machines = [gpu_node(f"gpu-{i}", model) for i in range(4)]
    jobs = [Job(f"job-{i}", 0, 0, HOUR / 4, 8, 32, 4, profile=BUSY) for i in range(4)]
    with_clocks, without = (
        simulate(machines, jobs, policy, 1, settings=ReplaySettings({"GOVERNOR_CONTROL": control}))
        for control in ("gpu", "off")
    )
    assert (with_clocks.it_energy_j != without.it_energy_j) == has_ceiling


def test_what_a_service_would_refuse_is_refused_before_the_run():
    with pytest.raises(InputError, match="FACILITY_POLL_INTERVAL must be longer than zero"):
        plan(load_scenario("cpu"), ReplayOptions(variables=["FACILITY_POLL_INTERVAL=0s"]))


@pytest.mark.parametrize(
    ("key", "value", "kinds"),
    [
        ("controllerManager.env.HARDWARE_CATALOG_PATH", "/in/a/pod.yaml", ["keysUnused"]),
        ("NODE_SELECTOR", "pool=batch", ["noManagedNode"]),
        ("agent.env.GOVERNOR_CONTROL", "off", ["keysMisplaced"]),
        ("controllerManager.env.GOVERNOR_CONTROL", "off", []),
    ],
)
def test_a_scenarios_variable_that_may_surprise_gets_a_note(key, value, kinds):
    scenario = replace(load_scenario("cpu"), variables={key: value}, notes=())
    assert [note.kind for note in plan(scenario, ReplayOptions()).scenario.notes] == kinds
