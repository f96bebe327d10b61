"""`make faults`: see docs/faults.md."""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.campaign import open_campaign
from tests.support.scratch import scratch_directory

say = partial(print, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200, help="the least number of faults")
    parser.add_argument("--soak", type=float, default=0, help="minutes without kills, after them")
    parser.add_argument("--logs", type=Path, default=Path("out/faults"), help="where logs are kept")
    options = parser.parse_args()
    with scratch_directory() as directory:
        try:
            with open_campaign(directory, options.seed, say) as campaign:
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
    board, checker = Scoreboard(f"Fault campaign, seed {options.seed}"), campaign.checker
    for name, count in (*campaign.done.most_common(), *checker.counts.items()):
        board.note(name, count)
    for what, share in checker.fullest.items():
        board.note(f"highest {what}, of a limit", 100 * share, "%")
    for what, delays in {**checker.delays, "convergence": campaign.convergence}.items():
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
