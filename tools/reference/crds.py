"""Every field of every custom resource, from the CRDs and the classes behind them."""

import re

import msgspec.inspect as types

from joulie.api import crds, gpu_pools
from joulie.api.consolidation import ConsolidationReason
from joulie.api.docstrings import field_docstrings
from joulie.api.workload_policies import WorkloadReason
from joulie.control.conditions import MESSAGES
from joulie.control.policies.partition import Reason
from tools.reference.markdown import anchor, bounds, choices, code, document, prose, table

INTRODUCTION = """\
You write PowerBudgets, WorkloadPolicies and DemandResponses. Joulie writes the NodeTwins, the
NodeHardware and the EnergyAccounts, and the status of every kind. GPUModels and GPUPools belong to
the simulator. `kubectl explain` shows the same descriptions.

A field that is absent has its default. A figure that is absent and has no default is unknown."""


def _struct(info):
    """The structure that a field holds, itself or as the items of a list, if it holds one."""
    match info:
        case types.StructType():
            return info
        case types.Metadata():
            return _struct(info.type)
        case types.VarTupleType():
            return _struct(info.item_type)
        case types.UnionType():
            return _struct(info.types[0])
    return None


def _type_name(schema):
    match schema:
        case {"items": items}:
            return f"list of {_type_name(items)}s"
        case {"additionalProperties": values}:
            return f"map of {_type_name(values)}s"
        case {"format": "date-time"}:
            return "timestamp"
        case {"anyOf": members}:
            return " or ".join(map(_type_name, members))
    return schema["type"]


def _constraints(schema):
    low = "above" if schema.get("exclusiveMinimum") else "low"
    high = "below" if schema.get("exclusiveMaximum") else "high"
    yield bounds(**{low: schema.get("minimum"), high: schema.get("maximum")})
    if words := schema.get("items", schema).get("enum"):
        yield choices(words).replace("One of", "Any of" if "items" in schema else "One of")
    if "maxItems" in schema:
        yield f"At most {schema['maxItems']:,} items."
    if "maxLength" in schema:
        yield f"At most {schema['maxLength']:,} characters."


def _default(field):
    if field.required:
        return "required"
    return code(field.default) if isinstance(field.default, int | float) or _is_text(field) else ""


def _is_text(field):
    return isinstance(field.default, str) and field.default != ""


def _with_code(text):
    """Put backticks around the names of fields and variables, which a CRD gives as plain text."""
    name = r"(?<![\w./-])(?!kWh\b)(?:[a-z]+(?:\.[a-z]+)*[A-Z][A-Za-z]*|[A-Z]+(?:_[A-Z]+)+)\b"
    return re.sub(f"(`[^`]*`)|{name}", lambda match: match[1] or code(match[0]), text)


def _sections(kind, path, struct, schema, headings):
    """Describe an object, and after it each object within it that `headings` does not have yet."""
    docstrings, rows, nested = field_docstrings(struct.cls), [], []
    for field in struct.fields:
        if field.name == "metadata":
            continue
        name, own = field.encode_name, schema["properties"][field.encode_name]
        type_name, inner_schema = _type_name(own), own.get("items", own)
        if inner := _struct(field.type):
            if inner.cls not in headings:
                inner_path = f"{path}.{name}".lstrip(".")
                headings[inner.cls] = f"{kind} {inner_path}"
                nested += _sections(kind, inner_path, inner, inner_schema, headings)
            type_name = f"[{type_name}]({anchor(headings[inner.cls])})"
        if field.name in docstrings:
            description = docstrings[field.name]
        elif inner:
            description = re.split(r"(?<=\.)\s", inner.cls.__doc__)[0]
        else:
            raise ValueError(f"give {struct.cls.__name__}.{field.name} a docstring")
        notes = " ".join([_with_code(description), *_constraints(own)])
        rows.append([code(name), type_name, _default(field), notes])
    if not path:
        return nested
    rules = "; ".join(f"*{each['message']}*" for each in schema.get("x-kubernetes-validations", ()))
    return [
        f"{'####' if '.' in path else '###'} {kind} {path}",
        *(prose(_with_code(each)) for each in re.split(r"\n\s*\n", struct.cls.__doc__)),
        rows and table(["Field", "Type", "Default", "Description"], rows),
        rules and f"The API server refuses a mistake here with one of these messages: {rules}.",
        *nested,
    ]


def _kind(definition, headings):
    spec = definition["spec"]
    names, (version,) = spec["names"], spec["versions"]
    kind, schema = names["kind"], version["schema"]["openAPIV3Schema"]
    struct = types.type_info(getattr(crds if spec["group"] == crds.GROUP else gpu_pools, kind))
    scope = "is namespaced" if spec["scope"] == "Namespaced" else "belongs to no namespace"
    resources = " or ".join(map(code, [names["plural"], *names.get("shortNames", ())]))
    return [
        f"## {kind}",
        prose(schema["description"]),
        f"Its `apiVersion` is `{spec['group']}/{version['name']}`, and it {scope}. "
        f"kubectl knows it as {resources}.",
        *_sections(kind, "", struct, schema, headings),
    ]


def _reasons():
    workloads = [[code(each.name), f"{each.value} {each.remedy}"] for each in WorkloadReason]
    nodes = [
        [code(each.name), f"One of its pods {each.value}." if each.is_about_a_pod else each.value]
        for each in ConsolidationReason
    ]
    told = {each.name: each.value for each in Reason} | MESSAGES
    twins = [[code(reason), text.format("…").replace("….", "…")] for reason, text in told.items()]
    parts = ["## Reasons in a status"]
    for heading, field, rows in (
        ("Why a node is in its state", "NodeTwin's `status.conditions[].reason`", sorted(twins)),
        ("Why a workload has its limit", "WorkloadPolicy's `status.workloads[].reason`", workloads),
        (
            "Why a node is emptied or not",
            "NodeTwin's `status.adaptive.consolidation.reason`",
            nodes,
        ),
    ):
        meanings = [[reason, _with_code(meaning)] for reason, meaning in rows]
        parts += [f"### {heading}", f"These are the values of a {field}."]
        parts.append(table(["Reason", "Meaning"], meanings))
    return parts


def page():
    yours = ("PowerBudget", "WorkloadPolicy", "DemandResponse")
    definitions = crds.definitions() + crds.simulator_definitions()
    definitions.sort(key=lambda each: each["spec"]["names"]["kind"] not in yours)
    headings = {}
    parts = [part for definition in definitions for part in _kind(definition, headings)]
    return document("Custom resources", INTRODUCTION, *parts, *_reasons())
