"""Fails an image's build if an import would fail in it, or if its packages are too large.

The Dockerfile runs `check_image.py node` or `check_image.py full` with the image's interpreter.
Joulie imports much inside functions, so this follows every import statement, wherever it stands.
"""

import ast
import math
import sys
import sysconfig
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple


class Image(NamedTuple):
    roots: tuple[str, ...]  # the packages and modules that must work
    left_out: tuple[str, ...]  # what they may import late and do without
    max_megabytes: float


IMAGES = {
    "node": Image(
        roots=(
            *("joulie.agent", "joulie.guard", "joulie.doctor", "joulie.selftest"),
            *("joulie.cli.serving", "joulie.cli.doctor", "joulie.cli.selftest"),
        ),
        left_out=("aiohttp_socks", "kubernetes_asyncio"),  # for a SOCKS proxy, an auth provider
        max_megabytes=60,
    ),
    "full": Image(
        roots=("joulie",),
        # The first runs a command when it is imported, and the others need the sandbox extra.
        left_out=("joulie.__main__", "joulie.sim.sandbox", "joulie.sim.scenario", "trustme"),
        max_megabytes=math.inf,
    ),
}


def is_within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def find_sources(package):
    """The file of each module in the package's directory, by the module's name."""
    sources = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        sources[name.removesuffix(".__init__")] = path
    return sources


def imported_by(name, sources):
    package = name if sources[name].stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(sources[name].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield origin
            yield from sources.keys() & {f"{origin}.{alias.name}" for alias in node.names}


def needed_modules(image, sources):
    """Every module that the image's roots can come to import, Joulie's own and others'."""
    pending = [name for name in sources if is_within(name, image.roots)]
    needed = set()
    while pending:
        name = pending.pop()
        if name not in needed and not is_within(name, image.left_out):
            needed.add(name)
            if name in sources:
                pending += imported_by(name, sources)
    return needed


def megabytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def main(name):
    image = IMAGES[name]
    modules = needed_modules(image, find_sources(Path(find_spec("joulie").origin).parent))
    # The parser loads every command's module, whichever command is asked for.
    for module in ["joulie.cli.main", "joulie.cli.app", *sorted(modules)]:
        import_module(module)
    size = megabytes(Path(sysconfig.get_path("purelib")))
    if size > image.max_megabytes:
        sys.exit(f"the {name} image has {size:.1f} MB of packages, over {image.max_megabytes} MB")
    print(f"The {name} image imports {len(modules)} modules, and has {size:.1f} MB of packages.")


if __name__ == "__main__":
    main(*sys.argv[1:])
