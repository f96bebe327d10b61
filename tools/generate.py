"""Writes the parts of the charts and the manual that follow from the code: `make generate`.

These are the CRDs, the dashboard, the chart's policies, and the settings and metrics pages.
"""

import json
import re
from importlib import import_module
from pathlib import Path

import yaml
from prometheus_client import CollectorRegistry

from joulie.api import crds
from joulie.config.settings import declared
from joulie.control.registry import POLICIES
from joulie.service.logs import LogSettings
from tools.dashboard import overview

ROOT = Path(__file__).parents[1]
SERVICES = ("controller", "extender", "agent", "guard", "sim.simulator")
NOTICE = "Generated from the code by `make generate`."
VALUES_SCHEMA = "charts/joulie/values.schema.json"

SETTINGS_INTRODUCTION = """\
The services are set up by environment variables. They find the cluster through `KUBECONFIG`, else
the pod's service account, else `~/.kube/config`.

- Unset or empty means the default. A value that cannot be used keeps the default and logs a
  warning, except for the variables marked *strict*, which stop the start with exit code 2.
- Durations are written like `500ms`, `90s` or `1h30m`.
- Switches take `true`, `1`, `yes`, `on` or `false`, `0`, `no`, `off`, in any letter case.
- A deprecated name is read only when the current one is unset, and logs a warning."""

METRICS_INTRODUCTION = """\
Each service serves `/metrics`, `/healthz` and `/readyz` at its `METRICS_ADDR` (the simulator at
`SIM_ADDR`), with the usual `process_*` series beside those below."""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def settings_table(settings):
    rows = []
    for variable in declared(settings):
        notes = [variable.meaning]
        notes += ["*Strict.*"] * variable.fatal
        notes += [f"Deprecated name: `{alias}`." for alias in variable.aliases]
        default = f"`{variable.default.replace(',', ', ')}`" if variable.default else ""
        rows.append([f"`{variable.name}`", default, " ".join(notes)])
    return table(["Variable", "Default", "Meaning"], rows)


def declared_metrics(service):
    """The name, type, labels and meaning of each."""
    registry = CollectorRegistry(auto_describe=True)
    import_module(f"joulie.{service}.metrics").Metrics(registry)
    for collector in registry._collector_to_names:
        for family in getattr(collector, "describe", collector.collect)():
            labels = getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())
            name = family.name + ("_total" if family.type == "counter" else "")
            yield name, family.type, labels, family.documentation


def metrics_table(service):
    rows = [
        [f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels), meaning]
        for name, kind, labels, meaning in declared_metrics(service)
    ]
    return table(["Metric", "Type", "Labels", "Meaning"], rows)


def page(title, introduction, sections):
    parts = [f"# {title}", f"<!-- {NOTICE} -->", introduction]
    parts += [f"## {heading}\n\n{body}" for heading, body in sections.items()]
    return "\n\n".join(parts) + "\n"


def chart_policies():
    """What the chart's templates need to know of each policy, by its name in lower case."""
    policies = {
        name.lower(): {
            "sleeps": entry.policy.sleeps,
            "steers": entry.policy.steers,
            "consolidates": entry.policy.consolidates,
            "measures": entry.policy.measures,
            "extenderWeight": entry.extender_weight,
        }
        for name, entry in POLICIES.items()
    }
    return f"# {NOTICE}\n" + yaml.safe_dump(policies, sort_keys=False)


def values_schema():
    """The chart's schema with the registry's names for `policy.type`. The rest is hand-written."""
    text, found = re.subn(
        r'("policy": \{.*?"type": \{"enum": )\[.*?\]',
        lambda match: match[1] + json.dumps(list(POLICIES)),
        (ROOT / VALUES_SCHEMA).read_text(),
        flags=re.DOTALL,
    )
    assert found == 1, f"{VALUES_SCHEMA} must have one enum for policy.type"
    return text


def generated_files():
    settings, metrics = {"Every service": settings_table(LogSettings)}, {}
    for service in SERVICES:
        module = import_module(f"joulie.{service}.settings")
        heading = service.rpartition(".")[2].capitalize()
        settings[heading] = settings_table(module.Settings)
        metrics[heading] = metrics_table(service)
    files = {
        "docs/settings.md": page("Settings", SETTINGS_INTRODUCTION, settings),
        "docs/metrics.md": page("Metrics", METRICS_INTRODUCTION, metrics),
        "charts/joulie/files/dashboards/overview.json": json.dumps(overview(), indent=2) + "\n",
        "charts/joulie/files/policies.yaml": chart_policies(),
        VALUES_SCHEMA: values_schema(),
    }
    charts = {"joulie": crds.definitions(), "joulie-simulator": crds.simulator_definitions()}
    for chart, definitions in charts.items():
        for definition in definitions:
            path = f"charts/{chart}/crds/{definition['metadata']['name']}.yaml"
            files[path] = f"# {NOTICE}\n" + yaml.safe_dump(definition, sort_keys=False, width=100)
    return {ROOT / path: text for path, text in files.items()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
