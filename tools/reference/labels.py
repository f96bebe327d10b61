"""Joulie's labels, annotations and taints, from the docstrings of the constants that name them.

A docstring begins with where the key stands and a colon, like `Node label, pod annotation:`.
"""

import ast
import re
from collections import defaultdict

from joulie.api.docstrings import attribute_docstrings
from tools.reference.markdown import ROOT, code, document, table

INTRODUCTION = """\
These are the keys that Joulie reads and writes on Kubernetes' objects. Put a pod's annotation on
its workload's pod template, and a Job's annotation on the Job itself. Do not edit a key that Joulie
sets, since that is how it knows what to undo. The simulator's own keys are among
[its formats](formats.md), and [a pilot](../guides/pilot.md) selects its nodes by a label of your
choice, which is `joulie.io/enforce=true` in the preset."""

SECTIONS = {
    "node label": "Node labels",
    "node taint": "Node taints",
    "node annotation": "Node annotations",
    "pod annotation": "Pod annotations",
    "job annotation": "Job annotations",
}
_KEY = re.compile(r"joulie\.io/(?!v1alpha1$)[\w.-]+")


def described_keys(sources):
    """Give each key's docstring. Raises `ValueError` if the sources spell a key that has none."""
    spelt, described = set(), {}
    for source in sources:
        module = ast.parse(source)
        constants = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
        spelt |= {text for text in constants if isinstance(text, str) and _KEY.fullmatch(text)}
        for assignment, docstring in attribute_docstrings(module):
            if (key := getattr(assignment.value, "value", None)) in spelt:
                described[key] = docstring
    if missing := sorted(spelt - described.keys()):
        raise ValueError(f"give {', '.join(missing)} a constant with a docstring")
    return described


def page():
    paths = sorted((ROOT / "src/joulie").rglob("*.py"))
    sources = (text for path in paths if '"joulie.io/' in (text := path.read_text()))
    rows, others = defaultdict(list), []
    for key, docstring in described_keys(sources).items():
        places, _, meaning = docstring.partition(": ")
        for place in places.split(", "):
            if place.lower() in SECTIONS:
                rows[place.lower()].append([code(key), meaning])
            else:
                others.append([code(key), place, meaning])
    parts = []
    for place, heading in SECTIONS.items():
        parts += [f"## {heading}", table(["Key", "Meaning"], rows[place])]
    parts += ["## Other objects", table(["Key", "Used as", "Meaning"], others)]
    return document("Labels, annotations and taints", INTRODUCTION, *parts)
