"""nvidia-smi's command line and its queries. Like the real tool, it reports errors on stdout.

`nvidia-smi` takes `-i`, `-L`, `--query-gpu` with `--format=csv`, `-q -d SUPPORTED_CLOCKS`, `-pl`,
`-pm`, `-lgc`, `-lmc`, `-rgc` and `-rmc`. A setting that the GPU does not support exits with 0,
unless `-eow` is given. The other exit codes are the real tool's. Three files in `HWEMU_STATE_ROOT`
imitate faults of real hosts for as long as they exist:

- `driver_upgraded` makes every call fail with 18, as when the library no longer matches the driver.
- `gpu_access_lost` makes every call fail with 255, as when NVML cannot be initialised.
- `gpu_init_ms` holds the milliseconds to wait for each GPU that lacks persistence mode.
"""

from .host import ToolExit, ToolHost, not_emulated, print_lines, read
from .nvidia_settings import SETTINGS, change
from .nvml import ALIASES, FIELDS, UNAVAILABLE, FakeNvidiaGpu, find_gpus, wait_for_driver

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


def run(arguments: list[str], host: ToolHost, _variant: str) -> None:
    """Carry out one nvidia-smi command line."""
    options = _parse(arguments)
    actions = [name for name in options if name in ("-L", "-q", "--query-gpu", *SETTINGS)]
    if len(actions) > 1:
        raise ToolExit(255, _INVALID)
    gpus = find_gpus(host, options.get("-i"))
    wait_for_driver(host, gpus)
    if actions == ["-L"]:
        print_lines(*(gpu.handle_error for gpu in gpus if gpu.lost))
        print_lines(*(_listed(gpu) for gpu in gpus if not gpu.lost))
    if lost := [gpu for gpu in gpus if gpu.lost]:
        raise ToolExit(15, "" if actions == ["-L"] else lost[0].handle_error)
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
                raise ToolExit(2, f"Missing value for {name} argument. Please run 'nvidia-smi -h'.")
        elif name not in _SWITCHES or equals:
            raise ToolExit(255, _INVALID)
        options[name] = value
    return options


def _listed(gpu: FakeNvidiaGpu) -> str:
    return f"GPU {gpu.index}: {gpu.cell('name')} (UUID: {gpu.cell('uuid')})"


def _query(gpus: list[FakeNvidiaGpu], asked: str, layout: str) -> None:
    words = {word.strip() for word in layout.split(",")}
    if words - {"noheader", "nounits"} != {"csv"}:
        raise ToolExit(2, "\"--format=\" switch is missing or invalid. Please run 'nvidia-smi -h'.")
    fields = [ALIASES.get(name.strip(), name.strip()) for name in asked.split(",")]
    for field in fields:
        if field not in FIELDS:
            raise ToolExit(2, f'Field "{field}" is not a valid field to query.')
    if "noheader" not in words:
        print_lines(", ".join(f"{f} [{unit}]" if (unit := FIELDS[f][1]) else f for f in fields))
    for gpu in gpus:
        print_lines(", ".join(gpu.cell(field, units="nounits" not in words) for field in fields))


def _supported_clocks(gpus: list[FakeNvidiaGpu], section: str) -> None:
    if section.upper() != "SUPPORTED_CLOCKS":
        raise not_emulated("nvidia-smi", "-q, other than with -d SUPPORTED_CLOCKS,")
    print_lines("", "==============NVSMI LOG==============", "")
    print_lines(f"{'Driver Version':<42}: {gpus[0].cell('driver_version')}", "")
    print_lines(f"{'Attached GPUs':<42}: {len(gpus)}")
    for gpu in gpus:
        table = read(gpu.directory / "supported_clocks")
        print_lines(f"GPU {gpu.bus_id}")
        if table in ("", UNAVAILABLE):
            print_lines(f"{'    Supported Clocks':<42}: N/A", "")
            continue
        print_lines("    Supported Clocks", *_clock_lines(table), "")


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
