"""The services' environment variables, from their `Settings` classes."""

from importlib import import_module

from joulie.config.settings import declared
from joulie.service.logs import LogSettings
from tools.reference.markdown import code, document, table

SERVICES = {
    "Controller": "controller",
    "Extender": "extender",
    "Agent": "agent",
    "Guard": "guard",
    "Simulator": "sim.simulator",
}

INTRODUCTION = """\
The services are set up by environment variables. With Helm, put them in the `env` of their
component, unless a [chart value](values.md) sets them. A service finds the cluster through
`KUBECONFIG`, or else its pod's service account, or else `~/.kube/config`.

- A variable that is unset or empty has its default.
- A value that cannot be used is replaced by the default, with a warning in the log. If the variable
  is marked *strict*, the service stops with exit code 2 instead.
- Durations are written like `500ms`, `90s` or `1h30m`.
- Switches take `true`, `1`, `yes`, `on` or `false`, `0`, `no`, `off`, in any letter case.
- A deprecated name is read only when the current one is unset, and logs a warning."""


def variables(service):
    return list(declared(import_module(f"joulie.{service}.settings").Settings))


def default_of(variable):
    return code(variable.default.replace(",", ", ")) if variable.default else ""


def _table(declarations):
    rows = []
    for variable in declarations:
        notes = [variable.meaning]
        notes += ["*Strict.*"] * variable.fatal
        notes += [f"Deprecated name: `{alias}`." for alias in variable.aliases]
        rows.append([code(variable.name), default_of(variable), " ".join(notes)])
    return table(["Variable", "Default", "Meaning"], rows)


def page():
    parts = ["## Every service", _table(declared(LogSettings))]
    for heading, service in SERVICES.items():
        parts += [f"## {heading}", _table(variables(service))]
    return document("Settings", INTRODUCTION, *parts)
