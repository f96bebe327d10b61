"""The chart's Prometheus alerts, from their rules."""

import re

import yaml

from tools.reference.markdown import ROOT, document

INTRODUCTION = """\
These are the rules of `charts/joulie/files/alerts.yaml`. [Monitoring](../guides/monitoring.md) says
how to install them. Each alert carries the text below in its annotations `summary`, `description`
and `remedy`, so include all three in your notifications.

A node that is asleep, or on its way down or up, raises no alert but `JoulieNodeFailedToWake`."""


def _with_placeholders(template):
    """Put a label's name in capitals, or N for the value, where Prometheus would fill them in."""
    named = re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda match: match[1].upper(), template)
    return re.sub(r"\{\{ \$value.*?\}\}", "N", named)


def _section(rule):
    notes = rule["annotations"]
    delay = f"once its condition has held for `{rule['for']}`" if "for" in rule else "at once"
    return [
        f"## {rule['alert']}",
        f"**{notes['summary']}** {_with_placeholders(notes['description'])}",
        notes["remedy"],
        f"The alert has the severity `{rule['labels']['severity']}`, and fires {delay}.",
        f"```promql\n{rule['expr'].strip()}\n```",
    ]


def page():
    groups = yaml.safe_load((ROOT / "charts/joulie/files/alerts.yaml").read_text())["groups"]
    parts = [part for group in groups for rule in group["rules"] for part in _section(rule)]
    return document("Alerts", INTRODUCTION, *parts)
