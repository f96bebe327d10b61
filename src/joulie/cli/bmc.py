"""Defines `joulie bmc`, which checks a BMC before its node sleeps."""

import typer

app = typer.Typer()
