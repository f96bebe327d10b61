"""`make faults`: see docs/contributing/faults.md."""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.campaign import open_campaign
from tests.faults.deadlines import PROMISED_SECONDS
from tests.faults.power import UNEXCUSED
from tests.support.scratch import scratch_directory

say = partial(print, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200, help="the least number of faults")
    parser.add_argument("--soak", type=float, default=0, help="minutes without kills, after them")
    parser.add_argument("--logs", type=Path, default=Path("out/faults"), help="where logs are kept")
    parser.add_argument(
        "--deadline",
        type=float,
        default=PROMISED_SECONDS,
        help="seconds; raise it on a busy machine",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for the services",
    )
    options = parser.parse_args()
    settings = [text.partition("=")[::2] for text in options.set]
    with scratch_directory() as directory:
        try:
            with open_campaign(
                directory, options.seed, say, options.deadline, settings
            ) as campaign:
                campaign.converge()
                campaign.run(options.faults)
                if options.soak:
                    campaign.soak(60 * options.soak)
                campaign.release()
        finally:
            if (directory / "logs").exists():
                shutil.copytree(directory / "logs", options.logs, dirs_exist_ok=True)
    summarise(campaign, options)


def summarise(campaign, options):
    board, findings = Scoreboard(f"Fault campaign, seed {options.seed}"), campaign.findings
    for name, count in (*campaign.done.most_common(), *findings.counts.items()):
        board.note(name, count)
    for name, watch in campaign.checker.budgets.items():
        for measure, seconds in watch.seconds_over.items():
            board.note(
                f"{name}: peak {measure}", round(100 * watch.peak[measure], 1), "% of its limit"
            )
            for cause in dict.fromkeys([UNEXCUSED, *seconds]):
                board.note(f"    over the limit, with {cause}", round(seconds[cause], 1), "s")
    if totals := campaign.checker.energy.totals():
        booked, true, unread = totals
        board.note("energy in the accounts", round(100 * booked / true, 1), "% of the ledger")
        board.note("    used while a reading may be missing", round(100 * unread / true, 1), "%")
    for what, delays in {**findings.delays, "convergence": campaign.convergence}.items():
        if delays:
            detail = f"s at most; median {median(delays):.1f} s of {len(delays)}"
            board.note(what, round(max(delays), 1), detail)
    for part, spans in (campaign.memory.medians() if campaign.memory else {}).items():
        detail = "MiB; by sixths " + " ".join(f"{mib:.1f}" for mib in spans)
        board.note(f"growth of {part}", round(spans[-1] - spans[1], 1), detail)
    board.at_least("faults", campaign.done.total(), options.faults)
    board.at_most("failures", len(campaign.failures), 0)
    sys.stdout.writelines(f"    {failure}\n" for failure in campaign.failures)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
