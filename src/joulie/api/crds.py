"""CustomResourceDefinitions, derived from the classes that decode the objects.

A field's description is its own docstring, or else that of the class that it holds.
"""

import inspect
from typing import Any

import msgspec.inspect as types

from joulie.api import gpu_pools
from joulie.api.budgets import PowerBudget
from joulie.api.demand_response import DemandResponse
from joulie.api.docstrings import field_docstrings
from joulie.api.energy import EnergyAccount
from joulie.api.hardware import NodeHardware
from joulie.api.twin import NodeTwin
from joulie.api.workload_policies import WorkloadPolicy

GROUP = "joulie.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

_TWIN_COLUMNS = [
    ("Node", "string", ".spec.nodeName"),
    ("Profile", "string", ".spec.profile"),
    ("Class", "string", ".status.schedulableClass"),
    ("PowerHeadroom", "number", ".status.predictedPowerHeadroomScore"),
    ("CoolingStress", "number", ".status.predictedCoolingStressScore"),
    ("PSUStress", "number", ".status.predictedPsuStressScore"),
    ("CPU-Cap", "string", ".spec.cpu.packagePowerCapPctOfMax"),
    ("Draining", "boolean", ".spec.scheduling.draining"),
    ("CPU-Gov", "string", ".spec.cpu.governor.preset"),
    ("GPU-Gov", "string", ".spec.gpu.governor.preset"),
    ("Agent", "string", '.status.conditions[?(@.type=="AgentReporting")].status'),
    ("Slowdown", "number", ".status.adaptive.predictedSlowdownPct"),
    ("Sleep", "string", ".status.sleep.phase"),
]
_HARDWARE_COLUMNS = [
    ("Node", "string", ".spec.nodeName"),
    ("CPU", "string", ".status.cpu.model"),
    ("GPU", "string", ".status.gpu.model"),
    ("GPUCount", "integer", ".status.gpu.count"),
    ("Quality", "string", ".status.quality.overall"),
]
_AGE = ("Age", "date", ".metadata.creationTimestamp")
_BUDGET_COLUMNS = [
    ("Nodes", "integer", ".status.nodes"),
    ("Limit", "number", ".status.limitWatts"),
    ("Allocated", "number", ".status.allocatedWatts"),
    ("Measured", "number", ".status.measuredWatts"),
    ("Guaranteed", "string", '.status.conditions[?(@.type=="Guaranteed")].status'),
    ("Feasible", "string", '.status.conditions[?(@.type=="Feasible")].status'),
    _AGE,
]
_RESPONSE_COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Start", "string", ".spec.start"),
    ("End", "string", ".spec.end"),
    ("Baseline", "number", ".status.baselineWatts"),
    ("Target", "number", ".status.targetWatts"),
    ("Power", "number", ".status.powerWatts"),
    ("Feasible", "string", '.status.conditions[?(@.type=="Feasible")].status'),
    ("Met", "string", '.status.conditions[?(@.type=="TargetMet")].status'),
]
_POLICY_COLUMNS = [
    ("Class", "string", ".spec.class"),
    ("Max Slowdown", "string", ".spec.maxSlowdown"),
    ("Pods", "integer", ".status.pods"),
    ("Measuring", "string", '.status.conditions[?(@.type=="Measuring")].status'),
    ("Reason", "string", '.status.conditions[?(@.type=="Measuring")].reason'),
    _AGE,
]
_ACCOUNT_COLUMNS = [
    ("Day", "string", ".spec.day"),
    ("By", "string", ".spec.by"),
    ("kWh", "number", ".spec.total.kWh"),
    ("Cost", "number", ".spec.total.cost"),
    ("Currency", "string", ".spec.terms.currency"),
    ("Through", "string", ".spec.through"),
]
_GPU_MODEL_COLUMNS = [
    ("Product", "string", ".spec.productName"),
    ("Memory", "string", ".spec.memory"),
    _AGE,
]
_GPU_POOL_COLUMNS = [
    ("Model", "string", ".spec.modelRef"),
    ("Per Node", "integer", ".spec.gpusPerNode"),
    ("Nodes", "integer", ".status.nodesMatched"),
    ("Devices", "integer", ".status.devicesPublished"),
    _AGE,
]


def definitions() -> list[dict[str, Any]]:
    """The CRDs of Joulie's own kinds, as manifests."""
    return [
        _definition(NodeTwin, "nt", _TWIN_COLUMNS),
        _definition(NodeHardware, "nhw", _HARDWARE_COLUMNS),
        _definition(PowerBudget, "pb", _BUDGET_COLUMNS),
        _definition(WorkloadPolicy, "wp", _POLICY_COLUMNS, scope="Namespaced"),
        _definition(EnergyAccount, "", _ACCOUNT_COLUMNS),
        _definition(DemandResponse, "dr", _RESPONSE_COLUMNS),
    ]


def simulator_definitions() -> list[dict[str, Any]]:
    """The CRDs of the simulated GPUs, as manifests."""
    return [
        _definition(gpu_pools.GPUModel, "", _GPU_MODEL_COLUMNS, gpu_pools.GROUP),
        _definition(gpu_pools.GPUPool, "", _GPU_POOL_COLUMNS, gpu_pools.GROUP),
    ]


def _definition(
    kind: type,
    short_name: str,
    columns: list[tuple[str, str, str]],
    group: str = GROUP,
    scope: str = "Cluster",
) -> dict[str, Any]:
    singular = kind.__name__.lower()
    plural = f"{singular[:-1]}ies" if singular.endswith("y") else f"{singular}s"
    schema = _schema(types.type_info(kind))
    schema["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        **schema["properties"],
        "metadata": {"type": "object"},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        **({"subresources": {"status": {}}} if "status" in schema["properties"] else {}),
        "additionalPrinterColumns": [
            {"name": name, "type": column_type, "jsonPath": path}
            for name, column_type, path in columns
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {
                "kind": kind.__name__,
                "listKind": f"{kind.__name__}List",
                "singular": singular,
                "plural": plural,
                **({"shortNames": [short_name]} if short_name else {}),
            },
            "versions": [version],
        },
    }


def _schema(info: types.Type) -> dict[str, Any]:
    """Give a type's schema in structural form: no references, and absence in place of null."""
    match info:
        case types.Metadata():
            return _schema(info.type) | (info.extra_json_schema or {})
        case types.UnionType():
            return _union_schema(info)
        case types.StructType():
            return _object_schema(info)
        case types.VarTupleType():
            most = {"maxItems": info.max_length} if info.max_length else {}
            return {"type": "array", "items": _schema(info.item_type)} | most
        case types.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case types.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case types.FloatType():
            return {"type": "number"} | _bounds(info)
        case types.IntType():
            return {"type": "integer"} | _bounds(info)
        case types.StrType():
            rules = {
                "pattern": info.pattern,
                "minLength": info.min_length,
                "maxLength": info.max_length,
            }
            return {"type": "string"} | {key: rule for key, rule in rules.items() if rule}
        case types.BoolType():
            return {"type": "boolean"}
    raise TypeError(f"no schema for {info}")


def _union_schema(info: types.UnionType) -> dict[str, Any]:
    members = [_schema(t) for t in info.types if not isinstance(t, types.NoneType)]
    if members == [{"type": "integer"}, {"type": "string"}]:
        return {"anyOf": members, "x-kubernetes-int-or-string": True}
    (member,) = members
    return member


def _object_schema(info: types.StructType) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object"}
    if info.cls.__doc__:
        schema["description"] = inspect.cleandoc(info.cls.__doc__)
    if required := [field.encode_name for field in info.fields if field.required]:
        schema["required"] = required
    described = {name: {"description": text} for name, text in field_docstrings(info.cls).items()}
    schema["properties"] = {
        field.encode_name: _schema(field.type) | described.get(field.name, {})
        for field in info.fields
        if field.name != "metadata"
    }
    return schema


def _bounds(info: types.FloatType | types.IntType) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    if info.ge is not None:
        bounds["minimum"] = info.ge
    if info.gt is not None:
        bounds |= {"minimum": info.gt, "exclusiveMinimum": True}
    if info.le is not None:
        bounds["maximum"] = info.le
    if info.lt is not None:
        bounds |= {"maximum": info.lt, "exclusiveMaximum": True}
    return bounds
