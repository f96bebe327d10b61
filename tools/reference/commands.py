"""Every command and flag of `joulie` and `kubectl joulie`, from their parsers."""

import re
from enum import Enum

import typer

from joulie.cli import app, kubectl
from tools.reference.markdown import anchor, bounds, choices, code, document, prose, table

INTRODUCTION = """\
`joulie` holds the simulator, the checks of a node and the services. `kubectl joulie` shows a
running cluster, and [its own page](plugin.md) explains its output. Every command takes `--help`,
and exits with 0 when it is done, 1 when it has failed, and 2 when its input is bad."""


def _with_subcommands(name, command):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from _with_subcommands(f"{name} {word}", subcommand)


def _paragraphs(text):
    """A paragraph that begins with a backspace is one whose lines typer does not wrap."""
    for paragraph in filter(None, (text or "").split("\n\n")):
        if paragraph.startswith("\b"):
            yield f"```text{paragraph[1:]}\n```"
        else:
            yield prose(paragraph)


def _default(parameter):
    value = parameter.default
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if value is None or value is False or value == "":
        return ""
    return code(value.value if isinstance(value, Enum) else value)


def _row(parameter, context):
    # Typer writes the names and then the value, like `-o, --output <table|json>` or `--out DIR`.
    usage = parameter.get_help_record(context)[0]
    names, value = re.fullmatch(r"((?:\S+, )*\S+) ?(.*)", usage).groups()
    notes = [parameter.help, bounds(parameter.min, parameter.max)]
    if value.startswith("<"):
        kind = re.sub(r"^<(list\[)?|( range|\])?>$", "", value)
        notes += [choices(kind.split("|"))] * ("|" in kind)
        value = "CHOICE" if "|" in kind else kind.upper()
    if parameter.envvar:
        notes.append(f"The variable `{parameter.envvar}` sets it too.")
    if parameter.param_type_name == "argument":
        spellings = [names.upper()]
    else:
        *others, last = names.split(", ")
        spellings = [*others, f"{last} {value}".strip()]
    return [", ".join(map(code, spellings)), _default(parameter), " ".join(notes)]


def _section(name, command):
    context = typer.Context(command, info_name=name)
    words = [word.strip("{}").upper() for word in command.collect_usage_pieces(context)]
    rows = [_row(each, context) for each in command.params if not each.hidden]
    subcommands = [
        [f"[`{word}`]({anchor(f'{name} {word}')})", next(_paragraphs(each.help))]
        for word, each in getattr(command, "commands", {}).items()
        if not each.hidden
    ]
    return [
        f"{'###' if name.count(' ') > 1 else '##'} {name}",
        f"```sh\n{name} {' '.join(words)}\n```",
        *_paragraphs(command.help),
        *_paragraphs(command.epilog),
        subcommands and table(["Command", "Description"], subcommands),
        rows and table(["Argument or flag", "Default", "Description"], rows),
    ]


def page():
    commands = [
        *_with_subcommands("kubectl joulie", typer.main.get_command(kubectl.app)),
        *_with_subcommands("joulie", typer.main.get_command(app.app)),
    ]
    parts = [part for name, command in commands for part in _section(name, command)]
    return document("Commands", INTRODUCTION, *parts)
