"""Writes the parts of the charts and the manual that follow from the code: `make generate`.

These are the CRDs, the dashboard, the chart's policies, and the pages of `tools/reference`.
"""

import json
import re

import yaml

from joulie.api import crds
from joulie.control.registry import POLICIES
from tools.dashboard import overview
from tools.reference import (
    alerts,
    commands,
    formats,
    labels,
    metrics,
    plugin_json,
    settings,
    values,
)
from tools.reference import crds as custom_resources
from tools.reference.markdown import NOTICE, ROOT

VALUES_SCHEMA = "charts/joulie/values.schema.json"
PAGES = {
    "alerts": alerts.page,
    "commands": commands.page,
    "crds": custom_resources.page,
    "formats": formats.page,
    "labels": labels.page,
    "metrics": metrics.page,
    "plugin-json": plugin_json.page,
    "settings": settings.page,
    "values": values.page,
}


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
    files = {
        **{f"docs/reference/{name}.md": page() for name, page in PAGES.items()},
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
