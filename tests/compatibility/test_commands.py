"""`samples/commands.txt` lists every command and option of commit 9412cc8. Only add to it."""

from pathlib import Path

from typer.main import get_command

from joulie.cli import app, kubectl

SAMPLE = Path(__file__).with_name("samples") / "commands.txt"


def spellings(command, words):
    """The command, each of its options, and the same for each subcommand."""
    yield words
    for parameter in command.params:
        yield from (f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from spellings(subcommand, f"{words} {name}")


def test_no_command_or_option_is_lost():
    offered = {
        *spellings(get_command(app.app), "joulie"),
        *spellings(get_command(kubectl.app), "kubectl-joulie"),
    }
    assert set(SAMPLE.read_text().splitlines()) - offered == set()
