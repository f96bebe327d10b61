"""Runs the example scenarios, and sets their savings in the sandbox against those in replay.

It takes about 35 minutes, most of it asleep; `adaptive` alone takes 20. The smoke example is left
to the tests.

The fleet of `adaptive` is oversized so that sleep shows within minutes, so its saving is no
forecast. Both sides use the same physics, which this therefore does not test.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Scoreboard
from joulie.sim.replay.settings import AGENT_INTERVAL
from joulie.sim.sandbox.deployment import SandboxDeployment
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.scenario.plan import read_plan
from joulie.sim.world.sleep import BOOT_S

EXAMPLES = Path(__file__).parents[1] / "examples" / "scenarios"
# In replay, chance in placement alone moves the static saving from 4.2 to 6.2 % (seeds 1 to 10).
MOST_GAP_POINTS = {"adaptive": 3, "static_partition": 2}
# Beyond the gap, or two sides that saved nothing would agree.
LEAST_SAVING_PCT = {"adaptive": 15, "static_partition": 3}


def joulie(out, *args):
    command = [sys.executable, "-m", "joulie", *args, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            output, _ = process.communicate()
        except KeyboardInterrupt:
            process.terminate()  # `subprocess.run` would kill it before it removes its sandbox
            process.communicate()
            raise
    if process.returncode:
        print(output.decode())
    return json.loads((out / "summary.json").read_text())


def run_in_sandbox(board, out, path):
    """Returns the summary, or `None` if the scenario could not be run."""
    live = joulie(out / "sandbox", "scenario", "run", path)
    board.at_most("sandbox: exit code", live["exitCode"], 0)
    return None if live["exitCode"] == 2 else live


def run_in_replay(out, path, policies):
    """Returns each policy's run, with its settings and the jobs that it left unfinished."""
    summary = joulie(out / "replay", "replay", path, "--seeds", "1", "--policies", policies)
    runs = {run["policy"]: run for run in summary["runs"]}
    return {each["policy"]: runs[each["policy"]] | each for each in summary["policies"]}


def saving_pct(joules, without):
    return 100 * (1 - joules / without)


def compare_savings(board, live, variant, runs, policy):
    """Returns the saving on each side."""
    sides = {
        "sandbox": [live["energy"][name]["totalJoules"] for name in (variant, "none")],
        "replay": [runs[name]["itEnergyJ"] for name in (policy, "none")],
    }
    savings = {side: saving_pct(*joules) for side, joules in sides.items()}
    for side, (joules, without) in sides.items():
        board.note(f"{side}: IT energy, none", without / 1e3, "kJ")
        board.note(f"{side}: IT energy, {policy}", joules / 1e3, "kJ")
        board.at_least(f"{side}: saving", savings[side], LEAST_SAVING_PCT[policy], "%")
    board.at_most("replay: jobs unfinished", runs[policy]["jobsUnfinished"], 0)
    # A saving is a ratio, and would hide an error that both policies share.
    gap = abs(sides["sandbox"][1] / sides["replay"][1] - 1)
    board.at_most("gap between the energies under none", 100 * gap, 2, "%")
    gap = abs(savings["sandbox"] - savings["replay"])
    board.at_most("gap between the savings", gap, MOST_GAP_POINTS[policy], "points")
    return savings


def differing_settings(path, variant, replayed):
    """The settings that only one side was given, or that the two have different values for."""
    given = next(each.variables for each in read_plan(path).variants if each.name == variant)
    live = {name: value for name, value in given.items() if not name.startswith("SIM_")}
    live[AGENT_INTERVAL] = live["RECONCILE_INTERVAL"]  # a sandbox has one for all its services
    live["EXTENDER_WEIGHT"] = str(SandboxDeployment((), given, ()).extender_weight)
    # Replay always takes these two at their defaults.
    live |= {name: given[name] for name in ("SIM_BOOT_TIME", "SIM_SHUTDOWN_TIME") if name in given}
    return {name for name, _ in live.items() ^ replayed.items()}


def adaptive(board, out):
    path = EXAMPLES / "adaptive-against-none.yaml"
    runs = run_in_replay(out, path, "adaptive,adaptive-awake")
    differing = differing_settings(path, "adaptive", runs["adaptive"]["settings"])
    board.at_most(" ".join(["settings that differ", *sorted(differing)]), len(differing), 0)
    if not (live := run_in_sandbox(board, out, path)):
        return
    spans = [run["elapsedSeconds"] for run in live["runs"].values()]
    spans += [run["horizonSeconds"] for run in runs.values()]
    board.note("shortest span", min(spans), "s")
    board.at_most("longest span over it", 100 * (max(spans) / min(spans) - 1), 1, "%")

    savings = compare_savings(board, live, "adaptive", runs, "adaptive")
    awake = saving_pct(runs["adaptive-awake"]["itEnergyJ"], runs["none"]["itEnergyJ"])
    part, least = savings["replay"] - awake, 2 * MOST_GAP_POINTS["adaptive"]
    board.at_least("replay: sleep's part of the saving", part, least, "points")

    asserted = {each["name"]: each["value"] or 0 for each in live["assertions"]}
    board.at_least("sandbox: nodes that were seen off", asserted["slept"], 2)
    board.at_least("replay: power-offs", runs["adaptive"]["powerOffs"], 2)
    # One job fits only nodes that are off when it comes, so it runs only if one is woken.
    waited_s = runs["adaptive"]["classes"]["standard"]["waitMaxSeconds"]
    board.at_least("sandbox: wait for a woken node", asserted["woken"], BOOT_S, "s")
    board.at_least("replay: wait for a woken node", waited_s, BOOT_S, "s")


def static(board, out):
    path = EXAMPLES / "caps-against-none.yaml"
    if live := run_in_sandbox(board, out, path):
        runs = run_in_replay(out, path, "static_partition")
        compare_savings(board, live, "static", runs, "static_partition")


def gang(board, out):
    run_in_sandbox(board, out, EXAMPLES / "emulated-gang.yaml")


def main():
    parts = {part.__name__: part for part in (adaptive, static, gang)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--out", type=Path, help="keep the runs' files in this directory")
    asked = parser.parse_args()
    if not set(asked.parts) <= set(parts):
        parser.error(f"choose among {', '.join(parts)}")

    board = Scoreboard("Scenarios in the sandbox, and against replay (simulated)")
    with tempfile.TemporaryDirectory() as scratch:
        for name in asked.parts or parts:
            print(name, flush=True)
            parts[name](board, (asked.out or Path(scratch)) / name)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
