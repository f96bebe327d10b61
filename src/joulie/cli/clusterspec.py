"""Defines `joulie clusterspec`, which checks, lists and renders emulated fleets."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from joulie.api.text import printable
from joulie.cli.options import ProfilesDir, print_notes

if TYPE_CHECKING:
    from joulie.sim.world.profiles.cluster import ClusterSpec

app = typer.Typer()
clusterspec = typer.Typer(no_args_is_help=True, help="Check and render a fleet of emulated nodes.")
app.add_typer(clusterspec, name="clusterspec")

SpecFile: TypeAlias = Annotated[
    Path, typer.Option("--spec", "-spec", metavar="FILE", help="The cluster spec.")
]


@clusterspec.command()
def validate(spec: SpecFile, profiles_dir: ProfilesDir = None) -> None:
    """Report every error of a spec, or of the local profiles."""
    cluster = _read(spec, profiles_dir)
    pools = {node.pool.name for node in cluster.nodes.values()}
    typer.echo(f"{cluster.name} is valid. Pools: {len(pools)}. Nodes: {len(cluster.nodes)}.")


@clusterspec.command()
def render_nodes(spec: SpecFile, profiles_dir: ProfilesDir = None) -> None:
    """Print the spec's Nodes as YAML, for `kubectl apply -f -`."""
    import yaml

    from joulie.sim.world.profiles.rendering import render_node

    cluster = _read(spec, profiles_dir)
    nodes = (render_node(cluster, node) for node in cluster.nodes.values())
    typer.echo(yaml.dump_all(nodes, Dumper=yaml.CSafeDumper, sort_keys=False), nl=False)


@clusterspec.command("list")
def list_nodes(spec: SpecFile, profiles_dir: ProfilesDir = None) -> None:
    """List the spec's nodes."""
    rows = (
        (name, node.pool.name, node.pool.profile, node.pool.rack, node.pool.cooling_zone)
        for name, node in _read(spec, profiles_dir).nodes.items()
    )
    _print_columns(("NODE", "POOL", "PROFILE", "RACK", "ZONE"), rows)


@clusterspec.command()
def profiles(profiles_dir: ProfilesDir = None) -> None:
    """Check the local hardware profiles, and list them after the builtin ones."""
    from joulie.sim.world.profiles.library import ProfileLibrary

    library = ProfileLibrary(profiles_dir)
    rows = ((name, " ".join(library.get(name).description.split())) for name in library.names)
    _print_columns(("PROFILE", "DESCRIPTION"), rows)


def _read(spec: Path, profiles_dir: Path | None) -> "ClusterSpec":
    from joulie.sim.world.profiles.cluster import read_cluster_spec
    from joulie.sim.world.profiles.library import ProfileLibrary

    cluster = read_cluster_spec(spec, ProfileLibrary(profiles_dir))
    print_notes(cluster.notes)
    return cluster


def _print_columns(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [titles, *([printable(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
