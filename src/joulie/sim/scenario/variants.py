"""Merges a variant's settings over the scenario's, and checks each as its service would."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from joulie.agent.settings import Settings as AgentSettings
from joulie.api.errors import suggestion
from joulie.api.text import quoted
from joulie.config.settings import declared
from joulie.controller.settings import Settings as ControllerSettings
from joulie.extender.settings import Settings as ExtenderSettings
from joulie.service.logs import LogSettings
from joulie.sim.scenario.schema import VariantSpec
from joulie.sim.simulator.settings import Settings as SimulatorSettings
from joulie.sim.world.inputs.documents import Scalar, as_text
from joulie.sim.world.validation import Problems

_JOULIE = (ControllerSettings, AgentSettings, ExtenderSettings, LogSettings)
# These wire the sandbox together, or say what the scenario's own keys say.
_RESERVED = re.compile(
    r"NODE_POWER_.*|FACILITY_.*|TELEMETRY_.*|HOST_.*|.*_ADDR|PROMETHEUS_ADDRESS|AGENT_MODE|"
    r"STATE_DIR|SIM_(STANDALONE.*|EMULATE|CLUSTER_SPEC|HWEMU_ROOT|K8S_POD_WATCH|RUNS_DIR|RUN_ID|"
    r"OTEL_FILE_DIR|DEBUG_PERSIST_DIR|WORKLOAD_(MODEL|TRACE_PATH|SPEEDUP))"
)


@dataclass(frozen=True)
class Variant:
    """The settings under which a scenario's workload is run once."""

    name: str
    with_joulie: bool
    variables: Mapping[str, str]  # for every service


def variant_of(keys: VariantSpec, beneath: Variant, prefix: str, problems: Problems) -> Variant:
    """Lay a variant's keys over another variant. `prefix` goes before each key in a problem."""
    joulie = keys.joulie
    if joulie.values:
        problems.add(f"{prefix}joulie.values", "the sandbox installs no chart; use joulie.set")
    if joulie.input_preset not in (None, "otel"):
        problems.add(f"{prefix}joulie.inputPreset", "the sandbox runs no Kepler; use otel")
    variables = dict(beneath.variables)
    for key, stated, services in (
        ("joulie.set", joulie.variables, _JOULIE),
        ("simulator.set", keys.simulator.variables, [SimulatorSettings]),
    ):
        variables |= _checked(stated or {}, services, prefix + key, problems)
    enabled = beneath.with_joulie if joulie.enabled is None else joulie.enabled
    return Variant(keys.name, enabled, variables)


def _checked(
    stated: Mapping[str, Scalar], services: Iterable[type], where: str, problems: Problems
) -> dict[str, str]:
    known = {n: v for each in services for v in declared(each) for n in (v.name, *v.aliases)}
    variables = {}
    for key, value in as_text(stated).items():
        name = key.rpartition(".")[2]  # a chart's path, as in controllerManager.env.NAME
        with problems.at(f"{where}.{key}"):
            if _RESERVED.fullmatch(name):
                raise ValueError(f"{quoted(name)} is set by the runner; remove it")
            if name not in known:
                near = suggestion(name, known)
                remedy = near if near.startswith("did") else "see docs/reference/settings.md"
                raise ValueError(f"{quoted(name)} is no variable; {remedy}")
            known[name].parse(value.strip())
            variables[known[name].name] = value.strip()
    return variables
