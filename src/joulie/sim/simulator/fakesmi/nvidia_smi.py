"""nvidia-smi's command line and its queries. Like the real tool, it reports errors on stdout."""

from .host import Exit, Host, not_emulated, read, say
from .nvidia_settings import SETTINGS, change
from .nvml import ALIASES, FIELDS, UNAVAILABLE, Gpu, find_gpus

_LONG_OPTIONS = {
    "--id": "-i",
    "--list-gpus": "-L",
    "--query": "-q",
    "--display": "-d",
    "--power-limit": "-pl",
    "--persistence-mode": "-pm",
    "--lock-gpu-clocks": "-lgc",
    "--lock-memory-clocks": "-lmc",
    "--reset-gpu-clocks": "-rgc",
    "--reset-memory-clocks": "-rmc",
    "--applications-clocks": "-ac",
    "--reset-applications-clocks": "-rac",
    "--error-on-warning": "-eow",
}
_WITH_VALUE = ("-i", "-d", "-pl", "-pm", "-lgc", "-lmc", "-ac", "--query-gpu", "--format")
_SWITCHES = ("-L", "-q", "-rgc", "-rmc", "-rac", "-eow")
_REAL_BUT_ABSENT = (
    *("dmon", "pmon", "topo", "mig", "nvlink", "-h", "--help", "--version", "-x", "-l", "--loop"),
    *("-r", "--gpu-reset", "-c", "-e", "-mig", "--scope", "--query-compute-apps"),
)
_INVALID = "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help."


def run(arguments: list[str], host: Host, _variant: str) -> None:
    options = _parse(arguments)
    actions = [name for name in options if name in ("-L", "-q", "--query-gpu", *SETTINGS)]
    if len(actions) > 1:
        raise Exit(255, _INVALID)
    gpus = find_gpus(host, options.get("-i"))
    if actions == ["-L"]:
        say(*(gpu.handle_error for gpu in gpus if gpu.lost))
        say(*(_listed(gpu) for gpu in gpus if not gpu.lost))
    if lost := [gpu for gpu in gpus if gpu.lost]:
        raise Exit(15, "" if actions == ["-L"] else lost[0].handle_error)
    match actions:
        case []:
            raise not_emulated("nvidia-smi", "without a query or a setting")
        case ["--query-gpu"]:
            _query(gpus, options["--query-gpu"], options.get("--format", ""))
        case ["-q"]:
            _supported_clocks(gpus, options.get("-d", ""))
        case [name] if name in SETTINGS:
            change(gpus, name, options[name], host, strict="-eow" in options)


def _parse(arguments: list[str]) -> dict[str, str]:
    options, rest = {}, iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        name = _LONG_OPTIONS.get(name, name)
        if name in _REAL_BUT_ABSENT:
            raise not_emulated("nvidia-smi", name)
        if name in _WITH_VALUE:
            value = value if equals else next(rest, "")
            if not value:
                raise Exit(2, f"Missing value for {name} argument. Please run 'nvidia-smi -h'.")
        elif name not in _SWITCHES or equals:
            raise Exit(255, _INVALID)
        options[name] = value
    return options


def _listed(gpu: Gpu) -> str:
    return f"GPU {gpu.index}: {gpu.cell('name')} (UUID: {gpu.cell('uuid')})"


def _query(gpus: list[Gpu], asked: str, layout: str) -> None:
    words = {word.strip() for word in layout.split(",")}
    if words - {"noheader", "nounits"} != {"csv"}:
        raise Exit(2, "\"--format=\" switch is missing or invalid. Please run 'nvidia-smi -h'.")
    fields = [ALIASES.get(name.strip(), name.strip()) for name in asked.split(",")]
    for field in fields:
        if field not in FIELDS:
            raise Exit(2, f'Field "{field}" is not a valid field to query.')
    if "noheader" not in words:
        say(", ".join(f"{f} [{unit}]" if (unit := FIELDS[f][1]) else f for f in fields))
    for gpu in gpus:
        say(", ".join(gpu.cell(field, units="nounits" not in words) for field in fields))


def _supported_clocks(gpus: list[Gpu], section: str) -> None:
    if section.upper() != "SUPPORTED_CLOCKS":
        raise not_emulated("nvidia-smi", "-q, other than with -d SUPPORTED_CLOCKS,")
    say("", "==============NVSMI LOG==============", "")
    say(f"{'Driver Version':<42}: {gpus[0].cell('driver_version')}", "")
    say(f"{'Attached GPUs':<42}: {len(gpus)}")
    for gpu in gpus:
        table = read(gpu.directory / "supported_clocks")
        say(f"GPU {gpu.bus_id}")
        if table in ("", UNAVAILABLE):
            say(f"{'    Supported Clocks':<42}: N/A", "")
            continue
        say("    Supported Clocks", *_clock_lines(table), "")


def _clock_lines(table: str) -> list[str]:
    """The table has a line of memory clocks, then a line of the graphics clocks that they allow."""
    lines = []
    memory_clocks: list[str] = []
    for kind, *clocks in (row.split() for row in table.splitlines() if row.strip()):
        if kind == "memory":
            memory_clocks = clocks
            continue
        for memory in memory_clocks:
            lines.append(f"{'        Memory':<42}: {memory} MHz")
            lines += [f"{'            Graphics':<42}: {clock} MHz" for clock in clocks]
    return lines
