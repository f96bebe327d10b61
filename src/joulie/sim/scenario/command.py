"""Runs each variant in turn, judges them, and writes the summary."""

import json
from collections.abc import Callable
from pathlib import Path

from joulie.api.errors import InputError, JoulieError
from joulie.sim.scenario.outcome import Outcome
from joulie.sim.scenario.plan import Plan
from joulie.sim.scenario.runner import run_variant
from joulie.sim.scenario.summary import Judgement, judge

SUMMARY = "summary.json"


def run_scenario(plan: Plan, out: Path, announce: Callable[[str], None]) -> Judgement:
    out = out.resolve()
    _prepare(plan, out)
    outcomes: dict[str, Outcome] = {}
    try:
        for variant in plan.variants:
            announce(f"{variant.name}: starting a sandbox")
            outcomes[variant.name] = run_variant(plan, variant, out / variant.name, announce)
        judgement = judge(plan, outcomes)
    except JoulieError as exc:
        judgement = Judgement(plan.scenario.name, outcomes, [], [], str(exc))
    draft = out / f".{SUMMARY}"
    try:
        draft.write_text(json.dumps(judgement.document(), indent=2) + "\n")
        draft.replace(out / SUMMARY)
    except OSError as exc:
        raise InputError(f"--out {out}: {exc.strerror}; free some space") from exc
    return judgement


def _prepare(plan: Plan, out: Path) -> None:
    for path in (path.resolve() for path in plan.scenario.files):
        if path == out / SUMMARY or any(path.is_relative_to(out / v.name) for v in plan.variants):
            raise InputError(f"--out {out} could replace the input {path.name}; name another")
    try:
        out.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave an earlier success to be read.
        (out / SUMMARY).unlink(missing_ok=True)
    except OSError as exc:
        raise InputError(f"--out {out}: {exc.strerror}; name a directory to write in") from exc
