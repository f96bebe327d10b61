"""The keys of `kubectl joulie -o json`, from the classes that are printed."""

import inspect

import msgspec.inspect as types

from joulie.api.docstrings import field_docstrings
from joulie.plugin import check, rows
from joulie.plugin.energy import document as energy
from tools.reference.markdown import anchor, choices, code, document, table

INTRODUCTION = """\
Every document that [the plugin](plugin.md) prints with `-o json` has the API server's `time`. A
value of `null` is unknown. An optional key is present only where it applies."""

# The keys at the top of each command's document. A list stands for a list of such objects.
DOCUMENTS = {
    "status": {
        "summary": rows.Summary,
        "nodes": [rows.NodeRow],
        "demandResponses": [rows.ResponseRow],
    },
    "check": {"checks": [check.ClusterCheck]},
    "node": {
        "summary": rows.Summary,
        "nodes": [rows.NodeRow],
        "pods": [rows.PodRow],
        "consolidation": rows.Explanation,
    },
    "pods": {"summary": rows.Summary, "pods": [rows.PodRow]},
    "pod": {
        "pods": [rows.PodRow],
        "slowdown": rows.SlowdownRow,
        "limits": [rows.LimitRow],
        "consolidation": rows.Explanation,
    },
    "awake": {"summary": rows.AwakeSummary, "nodes": [rows.AwakeRow]},
    "waste": {"summary": rows.WasteSummary, "workloads": [rows.WasteRow]},
    "budgets": {"budgets": [rows.BudgetRow]},
    "dr": {"demandResponses": [rows.ResponseRow]},
    "jobs": {"jobs": [rows.JobRow]},
}
OTHER_KEYS = """\
`status` also has `energy`, with the period, totals and saving of the last 7 days, as
[`energy`](#energy) gives them. `node` also has the twin's `powerModel`. These two keys,
`consolidation` and the `demandResponses` of `status` are optional, and a pod without a node has
only `pods`."""

_NAMES = {
    types.StrType: "string",
    types.LiteralType: "string",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
    types.DictType: "map",
}


def _without_null(info):
    return info.types[0] if isinstance(info, types.UnionType) else info


def _heading(cls):
    return cls.__name__.removesuffix("Row")


def _type_name(info, found):
    """Name a type, and add to `found` the plugin's own classes that the name links to."""
    match info := _without_null(info):
        case types.VarTupleType() | types.ListType():
            return f"list of {_type_name(info.item_type, found)}"
        case types.StructType() if info.cls.__module__.startswith("joulie.plugin."):
            found += [info] * all(each.cls is not info.cls for each in found)
            return f"[{_heading(info.cls)}]({anchor(_heading(info.cls))})"
        case types.StructType():
            return "[object](crds.md)"
    return _NAMES[type(info)]


def _object(struct, found):
    meanings, lines = field_docstrings(struct.cls), []
    for field in struct.fields:
        if field.name not in meanings:
            raise ValueError(f"give {struct.cls.__name__}.{field.name} a docstring")
        words = getattr(_without_null(field.type), "values", ())
        kind = _type_name(field.type, found) + ", optional" * (not field.required)
        meaning = f"{meanings[field.name]} {choices(words) if words else ''}"
        lines.append([code(field.encode_name), kind, meaning])
    return [
        f"## {_heading(struct.cls)}",
        inspect.getdoc(struct.cls),
        table(["Key", "Type", "Meaning"], lines),
    ]


def page():
    found, lines = [], []
    for command, keys in DOCUMENTS.items():
        for key, shape in keys.items():
            info = types.type_info(list[shape[0]] if isinstance(shape, list) else shape)
            lines.append([code(command), code(key), _type_name(info, found)])
    parts = [table(["Command", "Key", "Type"], lines), OTHER_KEYS]
    for struct in found:  # which grows as each is described
        parts += _object(struct, found)
    parts += ["## energy", "This is the document of `kubectl joulie energy`."]
    parts += [
        inspect.getdoc(each).partition("\n\n")[2] for each in (energy, energy.energy_document)
    ]
    return document("The plugin's JSON", INTRODUCTION, *parts)
