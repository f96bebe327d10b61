"""The charts' values, from the comments of each values.yaml.

The comment right above a key describes it. A key without a default is written as `#key: example`.
`# NAME` at the end of a key's line names the variable that it sets, whose meaning and default are
then taken from the code. The schema tells which keys must be described, and their choices.
"""

import json
import re
from collections import defaultdict

import yaml

from tools.reference import settings
from tools.reference.markdown import ROOT, choices, code, document, table

# Each chart's introduction, and the service whose variables its values set.
CHARTS = {
    "joulie": (
        "This chart holds the controller, the agents and the scheduler extender. It refuses a key "
        "that it does not know.",
        "controller",
    ),
    "joulie-guard": (
        "This chart holds [the guard](../guides/guard.md), which works with or without the others.",
        "guard",
    ),
    "joulie-simulator": (
        "This chart holds [the simulator service](../simulator/service.md). Install it only in a "
        "test cluster, because it may create and delete pods anywhere and authenticates no caller.",
        "sim.simulator",
    ),
}
INTRODUCTION = """\
These are the values of Joulie's three Helm charts. A component's `env` takes any of its
[settings](settings.md), including those that have no value of their own here."""

_KEY = re.compile(r"(?P<indent> *)#?(?P<key>[A-Za-z][\w./-]*):(?: .*?)?(?: # (?P<variable>\w+))?")
_OF_A_PARENT_CHART = {("global",), ("enabled",)}
_ROWS_FOR_A_HEADING = 4


def read_comments(text):
    """Give each key's path, in the file's order, with its comment and the variable that it sets."""
    found, parents, comment = {}, [], []
    for line in text.splitlines():
        if line.lstrip().startswith("# "):
            comment.append(line.lstrip()[2:])
            continue
        if match := _KEY.fullmatch(line):
            parents = [*parents[: len(match["indent"]) // 2], match["key"]]
            found[tuple(parents)] = " ".join(comment), match["variable"]
        comment = []
    return found


def described_values(comments, schema, path=()):
    """Yield the path and the schema of each value. Raises `ValueError` if one has no description.

    A map such as `resources` is one value, unless its keys have comments or their own schema.
    """
    keys = [each[-1] for each in comments if each[:-1] == path]
    properties = schema.get("properties", {})
    if not path or properties or any(any(comments[*path, key]) for key in keys):
        for key in dict.fromkeys([*keys, *properties]):
            if (*path, key) not in _OF_A_PARENT_CHART:
                yield from described_values(comments, properties.get(key, {}), (*path, key))
    elif any(comments.get(path, ())):
        yield path, schema
    else:
        raise ValueError(f"describe {'.'.join(path)} by a comment above it in values.yaml")


def _default(defaults, path):
    for key in path:
        if key not in defaults:
            return ""
        defaults = defaults[key]
    if defaults and isinstance(defaults, dict | list):
        defaults = yaml.safe_dump(defaults, default_flow_style=True, sort_keys=False).strip()
    return code(defaults if defaults != "" else '""')


def _chart(name, introduction, service):
    text = (ROOT / "charts" / name / "values.yaml").read_text()
    whole_schema = json.loads((ROOT / "charts" / name / "values.schema.json").read_text())
    comments, defaults = read_comments(text), yaml.safe_load(text)
    variables = {variable.name: variable for variable in settings.variables(service)}
    groups = defaultdict(list)
    for path, schema in described_values(comments, whole_schema):
        description, sets = comments[path]
        default = _default(defaults, path)
        if sets:
            description = f"{variables[sets].meaning} {description} It sets `{sets}`."
            default = default or settings.default_of(variables[sets])
        words = dict.fromkeys(
            code(word).strip("`") for word in schema.get("enum", ()) if word != ""
        )
        if any(code(word) not in description for word in words):
            description += f" {choices(words)}"
        groups[path[0]].append([code(".".join(path)), default, description])

    general, sections = [], []
    header = ["Value", "Default", "Description"]
    for key, rows in groups.items():
        if len(rows) < _ROWS_FOR_A_HEADING:
            general += rows
        else:
            sections += [f"### {key}", comments[key,][0], table(header, rows)]
    return [f"## The chart {name}", introduction, table(header, general), *sections]


def page():
    parts = [part for name, about in CHARTS.items() for part in _chart(name, *about)]
    return document("Chart values", INTRODUCTION, *parts)
