"""Starts a service. Each imports only its own code."""

import os
from importlib import import_module
from pathlib import Path


def run(package: str) -> None:
    """Run the service in this package of `joulie`, with its settings from the environment."""
    from joulie.config.settings import load
    from joulie.service.lifecycle import run_service

    # Not in the event loop, where a signal would have to wait for the imports to end.
    settings = import_module(f"joulie.{package}.settings")
    main = import_module(f"joulie.{package}.main")

    async def serve() -> None:
        await main.serve(load(settings.Settings, os.environ), os.environ)

    run_service(package.rpartition(".")[2], serve)


def run_guard(config: Path) -> None:
    """Run the guard with the given config file."""
    from joulie.config.settings import load
    from joulie.guard.config import read_config
    from joulie.guard.main import serve
    from joulie.guard.settings import Settings
    from joulie.service.lifecycle import run_service

    async def start() -> None:
        settings = load(Settings, os.environ)
        await serve(read_config(config, settings.node_name), settings, os.environ)

    run_service("guard", start)
