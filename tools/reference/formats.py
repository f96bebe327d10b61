"""Renders docs/reference/formats.md: the simulator's files, routes and names.

Every meaning is a docstring beside its declaration: that of a key, or the text after the first
paragraph of a module's or a function's. Rendering raises `Undescribed` if one is missing.
"""

import ast
import inspect
import json
import re
from enum import Enum
from functools import cache, reduce
from importlib import import_module

import msgspec.inspect as types

from joulie.api.core import Model
from joulie.api.docstrings import attribute_docstrings
from joulie.capture import directory
from joulie.config.services import ServiceSpec
from joulie.config.settings import declared
from joulie.sim.replay import outputs, policies, settings
from joulie.sim.scenario import assertions
from joulie.sim.scenario.schema import WallTimeKeys
from joulie.sim.simulator import cadvisor, classes, controls
from joulie.sim.simulator import settings as simulator_settings
from joulie.sim.simulator.bmc.quirks import Quirk
from joulie.sim.simulator.debug import DebugRoutes
from joulie.sim.simulator.emulator.routes import EmulatorRoutes
from joulie.sim.simulator.export import settings as export_settings
from joulie.sim.simulator.routes import NodeRoutes
from joulie.sim.simulator.runs.routes import RunRequest, RunRoutes
from joulie.sim.world.inputs import jsonl, plain_csv
from joulie.sim.world.inputs.pools import InventoryPool
from joulie.sim.world.profiles import library, schema, spec_schema
from joulie.sim.world.profiles.gpu_schema import Gpus
from joulie.sim.world.workloads import scenario
from joulie.sim.world.workloads.generator import GeneratorSettings
from joulie.sim.world.workloads.schema import ScenarioFile, WorkloadSection
from joulie.sim.world.workloads.service_generator import ServiceMix
from tools.reference.markdown import document, table

INTRODUCTION = """\
This page lists the keys of the files that the [simulator](../simulator/index.md) reads and writes,
its routes, and the names that it knows. [Input files](files.md) has the rules and the size limits
that all files share."""

# The mappings that have a section of their own, to which other tables link.
HEADINGS = {
    ScenarioFile: "Scenario",
    WorkloadSection: "Workload",
    GeneratorSettings: "Generated jobs",
    ServiceMix: "Generated services",
    ServiceSpec: "Service",
    InventoryPool: "Inventory",
    jsonl._JobLine: "JSONL trace",
    WallTimeKeys: "Scenario keys for the sandbox",
    spec_schema.ClusterSpecFile: "Cluster spec",
    spec_schema.FaultSpec: "Faults",
    schema.ProfileHeader: "Profile header",
    schema.HardwareSchema: "Profile hardware",
    schema.PowercapSpec: "Profile powercap",
    schema.Cpufreq: "Profile cpufreq",
    Gpus: "Profile GPUs",
    RunRequest: "Run request",
}
TYPE_NAMES = {
    types.StrType: "string",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
    types.DictType: "mapping",
    types.StructType: "mapping",
    types.VarTupleType: "list",
    types.ListType: "list",
}


class Undescribed(Exception):
    """A key or a name that the page lists has no meaning in the code."""


@cache
def docstrings_in(owner):
    """The docstring that follows each assignment in a module or a class, by the name assigned."""
    module = ast.parse(inspect.getsource(owner))
    found = attribute_docstrings(module.body[0] if inspect.isclass(owner) else module)
    return {re.match(r"\w+", ast.unparse(assignment))[0]: text for assignment, text in found}


def constant(owner, name, mentions=()):
    """The docstring of a constant, which must name each of `mentions`."""
    return checked(docstrings_in(owner).get(name, ""), f"{owner.__name__}.{name}", mentions)


def details(owner, mentions=()):
    """A docstring without its first paragraph, which is for maintainers.

    `owner` is an object, or its place below `joulie` written like `sim.replay.summary:_run`.
    """
    where = str(owner)
    if isinstance(owner, str):
        module, _, path = owner.partition(":")
        owner = reduce(getattr, filter(None, path.split(".")), import_module(f"joulie.{module}"))
    return checked((inspect.getdoc(owner) or "").partition("\n\n")[2], where, mentions)


def checked(text, where, mentions):
    missing = [name for name in mentions if f"`{name}`" not in text]
    if missing or not text:
        raise Undescribed(f"the docstring of {where} must describe {', '.join(missing) or 'it'}")
    return text


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def options(kind):
    """The alternatives of a type, without `None` and without annotations."""
    if isinstance(kind, types.Metadata):
        return options(kind.type)
    if isinstance(kind, types.UnionType):
        return [option for each in kind.types for option in options(each)]
    return [] if isinstance(kind, types.NoneType | types.AnyType) else [kind]


def type_name(kind):
    names = []
    for option in options(kind):
        if isinstance(option, types.LiteralType):
            names.append(code(value for value in option.values if value != ""))
        elif isinstance(option, types.EnumType):
            names.append(code(member.value for member in option.cls))
        elif isinstance(option, types.FloatType) and (option.ge, option.le) == (0, 1):
            names.append("0 to 1")
        else:
            names.append(TYPE_NAMES[type(option)])
    if "number" in names and "integer" in names:
        names.remove("integer")
    return " or ".join(dict.fromkeys(names))


def inner_struct(kind):
    """The struct that a value holds, if any, with what leads to it in a key's path."""
    for option in options(kind):
        if isinstance(option, types.StructType):
            return option.cls, ""
        if isinstance(option, types.VarTupleType | types.ListType):
            step, (struct, rest) = "[]", inner_struct(option.item_type)
        elif isinstance(option, types.DictType):
            step, (struct, rest) = ".<name>", inner_struct(option.value_type)
        else:
            continue
        if struct:
            return struct, step + rest
    return None, ""


def is_kubernetes(struct):
    """Whether its keys are those of a Kubernetes object, which this page does not repeat."""
    bases = (base for base in struct.__mro__ if base is not Model)
    return any(base.__module__.startswith("joulie.api.") for base in bases)


def meaning(struct, field, inner):
    """A key's docstring, or else the first paragraph of that of the struct that it holds."""
    for base in struct.__mro__:
        if field.name in vars(base).get("__annotations__", ()):
            if text := docstrings_in(base).get(field.name):
                return text
            break
    if inner and inner.__doc__ and not is_kubernetes(inner):
        return inspect.getdoc(inner).partition("\n\n")[0]
    raise Undescribed(f"{struct.__name__}.{field.name} needs a docstring")


def default(field):
    if field.required:
        return "required"
    value = field.default.value if isinstance(field.default, Enum) else field.default
    if isinstance(value, str):
        return f"`{value}`" if value else ""
    is_scalar = isinstance(value, bool | int | float)
    return f"`{json.dumps(value).removesuffix('.0')}`" if is_scalar else ""


def key_rows(struct, prefix, shown, without=()):
    """Yield a row for each key and for those below it. `shown` has the structs listed so far."""
    for field in types.type_info(struct).fields:
        if field.name in without:
            continue
        inner, step = inner_struct(field.type)
        path, text, below = prefix + field.encode_name, meaning(struct, field, inner), ()
        if heading := HEADINGS.get(inner):
            text += f" See [{heading}](#{heading.lower().replace(' ', '-')})."
        elif inner in shown:
            text += f" Its keys are those of `{shown[inner]}`."
        elif inner and not is_kubernetes(inner):
            shown[inner] = path + step
            below = key_rows(inner, f"{path}{step}.", shown)
        yield [f"`{path}`", type_name(field.type), default(field), text]
        yield from below


def keys(struct, without=()):
    """A struct's docstring, and the table of its keys."""
    rows = list(key_rows(struct, "", {}, without))
    parts = [inspect.getdoc(struct), table(["Key", "Type", "Default", "Meaning"], rows)]
    return "\n\n".join(parts[: 2 if rows else 1])


def section(struct, *more, without=()):
    return {HEADINGS[struct]: [keys(struct, without), *more]}


def routes(make, *arguments):
    """The docstring of a function that makes routes, which must name each one that it makes."""
    made = make(*arguments)
    names = [
        f"{route.method} " + re.sub(r"\{(\w+):[^/]*(/[^}]*)?\}", r"{\1}", route.path)
        for route in (made if isinstance(made, list) else [made])
    ]
    return details(make, names)


def builtin_scenario(name):
    file = scenario.read_scenario_file(scenario._locate(name))
    generators = file.workload.generate.synthetic, file.workload.generate.services
    loads = [f"{each.load:g}" if each else "" for each in generators]
    return [f"`{name}`", file.description, str(file.duration), *loads]


def replay_inputs():
    builtins = [builtin_scenario(name) for name in scenario.builtin_names()]
    names = {*policies.usual_policies(), *policies.ABLATIONS}
    names |= {policies.BUDGETS_ONLY, policies.EQUAL_SPLIT}
    own = [
        [f"`{variable.name}`", code(filter(None, [variable.default])), variable.meaning]
        for variable in declared(settings.SchedulerSettings)
    ]
    deciding = sorted(set().union(*settings.DECIDING.values()))
    return {
        "Builtin scenarios": [
            table(["Name", "Cluster", "Duration", "Load of jobs", "Load of services"], builtins)
        ],
        "Replay policies": [details(policies.replay_policy, sorted(names))],
        "Replay variables": [
            f"`--set` takes these [settings](settings.md) of the services: {code(deciding)}.",
            table(["Replay's own variable", "Default", "Meaning"], own),
        ],
        **section(ScenarioFile, without=WallTimeKeys.__struct_fields__),
        **section(WorkloadSection),
        **section(GeneratorSettings),
        **section(ServiceMix),
        **section(ServiceSpec),
        **section(InventoryPool),
        "Nodes from kubectl": [details("sim.world.inputs.inventory:_from_nodes")],
        "Plain CSV trace": [
            constant(plain_csv, "COLUMNS", plain_csv.COLUMNS),
            constant(plain_csv, "_OPTIONAL", plain_csv._OPTIONAL),
        ],
        **section(jsonl._JobLine),
        "Pods from kubectl": [details("sim.world.inputs.pod_list:listed_workloads")],
        "Slurm trace": [details("sim.world.inputs.sacct:sacct_jobs")],
        "Alibaba node list": [details("sim.world.inputs.inventory:_from_alibaba")],
        "Alibaba pod list": [details("sim.world.inputs.job_tables:_alibaba_jobs")],
        "Alibaba service list": [details("sim.world.inputs.job_tables:_dlrm_replicas")],
        "Prices and carbon factors": [details("sim.world.inputs.grid:_series")],
        "Sweep of power limits": [
            details("sim.world.calibration:calibrate_file"),
            details("cli.calibrate:_document"),
        ],
    }


def replay_outputs():
    parts = ("summary_json", "_policy", "_run", "_accounts", "_event", "_deferral")
    headers = (*outputs._HEADERS.values(), outputs._TIMESERIES_HEADER)
    columns = [column for header in headers for column in header.strip().split(",")]
    return {
        "summary.json": [details(f"sim.replay.summary:{part}") for part in parts],
        "Tables": [constant(outputs, "_HEADERS", columns)],
    }


def capture():
    return {
        "Captured files": [details(directory.write), keys(directory._Manifest)],
        "Captured workloads": [details("capture.workloads:PodGrouper")],
        "Series for history": [details("capture.history.queries")],
    }


def sandbox_scenarios():
    common = assertions.Assertion.__struct_fields__
    by_type = {
        f"Assertion type `{name}`": [keys(struct, without=common)]
        + [f"Its figures are {code(struct.keys)}."] * bool(struct.keys)
        for name, struct in assertions.TYPES.items()
    }
    return {
        **section(WallTimeKeys),
        "Assertions": [keys(assertions.Assertion)],
        **by_type,
        "Scenario results": [details("sim.scenario.summary")],
    }


def emulator():
    profiles = library.ProfileLibrary()
    builtins = [[f"`{name}`", profiles.get(name).description] for name in profiles.names]
    unused = [[f"`{path}`", code(each.split())] for path, each in library.WITHOUT_EFFECT.items()]
    tools = ("host:ToolHost", "nvidia_smi", "rocm_smi", "amd_smi")
    kinds = options(types.type_info(spec_schema.FaultKind))[0].values
    return {
        **section(spec_schema.ClusterSpecFile),
        **section(spec_schema.FaultSpec, constant(spec_schema, "FaultKind", kinds)),
        "Builtin profiles": [table(["Name", "Machine"], builtins)],
        **section(schema.ProfileHeader),
        **section(schema.HardwareSchema),
        **section(schema.PowercapSpec),
        **section(schema.Cpufreq),
        **section(Gpus),
        "Profile keys without effect": [table(["Under", "Keys"], unused)],
        "Emulated trees": [details("sim.simulator.emulator.root")],
        "GPU tools": [details(f"sim.simulator.fakesmi.{tool}") for tool in tools],
        "Exported metrics": [details("sim.simulator.export.points:OtlpResources")],
        "Exported events": [details("sim.simulator.emulator.events")],
        "Imitated exporters": [constant(export_settings, "EXPORTERS", export_settings.EXPORTERS)],
    }


def service():
    figures = [
        [f"`{key}`", f"`{field.metadata['env'].name}`"] for key, field in classes._FIGURES.items()
    ]
    unused = [
        ["Variables", code(simulator_settings.WITHOUT_EFFECT)],
        ["Keys of a node class", code(classes.KEYS_WITHOUT_EFFECT)],
    ]
    quirks = [[f"`{quirk}`", constant(Quirk, quirk.name)] for quirk in Quirk]
    # Listing routes calls no handler, so none of them needs its collaborators.
    served = [
        routes(NodeRoutes(None, None, None, None).routes),
        routes(DebugRoutes(None, None, None, None).routes),
        routes(cadvisor.cadvisor_route, None, None),
        routes(RunRoutes(None, watching=True).routes),
        routes(EmulatorRoutes(None).routes),
    ]
    return {
        "Node classes": [
            details(classes.SimNodeClass, [classes._CURVE, *classes._TEXTS]),
            table(["Key under `model`", "Its variable"], figures),
            details("sim.simulator.catalogue:read_catalogue"),
        ],
        "Settings without effect": [table(["Kind", "Accepted with a warning"], unused)],
        "Routes": ["\n".join(served), constant(controls, "ACTIONS", controls.ACTIONS)],
        "Debug files": [details(DebugRoutes.keep_files)],
        **section(RunRequest),
        "Run files": [details("sim.simulator.runs.files")],
        "Redfish routes": [details("sim.simulator.bmc.redfish:SimulatedBmc.app")],
        "BMC quirks": [table(["Quirk", "What the BMC does"], quirks)],
    }


def page():
    chapters = {
        "What replay reads": replay_inputs(),
        "What replay writes": replay_outputs(),
        "Capture": capture(),
        "Scenarios in the sandbox": sandbox_scenarios(),
        "The emulator": emulator(),
        "The simulator service": service(),
    }
    parts = [INTRODUCTION]
    for chapter, sections in chapters.items():
        parts.append(f"## {chapter}")
        for heading, paragraphs in sections.items():
            parts += [f"### {heading}", *paragraphs]
    return document("Simulator formats", *parts)
