"""Runs the `joulie` command for `python -m joulie`."""

from joulie.cli.main import main

main()
