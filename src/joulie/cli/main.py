"""The `joulie` command."""

import sys

from joulie.service.init_process import exit_on_sigterm

_ONLY_IN_THE_FULL_IMAGE = {
    "aiohttp_socks",
    "jinja2",
    "kubernetes_asyncio",
    "matplotlib",
    "numpy",
    "scipy",
    "textual",
}


def main() -> None:
    """Run the command line, and turn a failure into a message and an exit code."""
    exit_on_sigterm()  # before the imports, which take many seconds on a busy node
    from pathlib import Path

    from joulie.api.errors import JoulieError
    from joulie.api.text import printable
    from joulie.cli import serving

    try:
        # These services start without the parser, which would cost each of them 10 MB for good.
        match sys.argv[1:]:
            case ["agent" | "controller" | "extender" as service]:
                serving.run(service)
            case ["guard", "--config", file]:
                serving.run_guard(Path(file))
            case _:
                from joulie.cli.app import app

                app(prog_name="joulie")
    except JoulieError as exc:
        message = "\n".join(map(printable, str(exc).split("\n")))
        sys.stderr.write(f"joulie: {message}\n")
        sys.exit(exc.exit_code)
    except ModuleNotFoundError as exc:
        package = str(exc.name).partition(".")[0]
        if package not in _ONLY_IN_THE_FULL_IMAGE:
            raise
        sys.exit(
            f"joulie: this needs the package {package}, which the node image leaves out; "
            "use the full image, or install joulie-py with pip"
        )
