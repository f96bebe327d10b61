"""Defines `joulie selftest`, which proves that the limits of this node bind."""

import typer

app = typer.Typer()
