"""Imitates rocm-smi. Like the real tool, it exits with 0 even when a setting fails.

`rocm-smi` takes `-d`, `--json`, `--showproductname`, `--showpower`, `--showmaxpower`,
`--showperflevel`, `--showprofile`, `--setperflevel`, `--setprofile`, `--setpoweroverdrive` and
`--resetpoweroverdrive`. A setting that fails exits with 0.
"""

import argparse
import json
import sys
from collections.abc import Callable

from .amdgpu import PROFILE_FILE, FakeAmdCard, find_cards
from .host import ToolExit, ToolHost, not_emulated, print_lines, read, whole_number, write

_WIDTH = 90
_LEVELS = ("auto", "low", "high", "manual")
_REAL_BUT_ABSENT = (
    *("-a", "--showallinfo", "-i", "--showid", "-t", "--showtemp", "-u", "--showuse", "--csv"),
    *("-c", "--showclocks", "--showmeminfo", "--showbus", "-r", "--resetclocks", "--gpureset"),
)


class _SettingFailed(Exception):
    """A setting that one card did not take."""


def run(arguments: list[str], host: ToolHost, _variant: str) -> None:
    """Carry out one rocm-smi command line."""
    if absent := next((each for each in arguments if each in _REAL_BUT_ABSENT), None):
        raise not_emulated("rocm-smi", absent)
    options = vars(_parser().parse_args(arguments))
    shows = [name for name in _SHOWS if options[name]]
    changes = [name for name in _CHANGES if options[name] is not None]
    if not shows and not changes:
        raise not_emulated("rocm-smi", "without a query or a setting")
    cards = _chosen(find_cards(host), options["device"])
    lines = ["", "", _banner("ROCm System Management Interface")]
    document: dict[str, dict[str, str]] = {}
    for name in shows:
        title, facts = _SHOWS[name]
        lines.append(_banner(title))
        for card in cards:
            document.setdefault(f"card{card.index}", {}).update(found := facts(card))
            gap = " \t\t" if name == "showproductname" else " "
            lines += [f"GPU[{card.index}]\t\t: {key}:{gap}{text}" for key, text in found.items()]
        lines.append(_banner())
    for name in changes:
        title, change = _CHANGES[name]
        done = [_attempt(change, card, options[name], host) for card in cards]
        lines += [_banner(title), *filter(None, done), _banner()]
    if not options["json"]:
        print_lines(*lines, _banner("End of ROCm SMI Log"))
    elif document:
        print_lines(json.dumps(document))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rocm-smi")
    parser.add_argument("-d", "--device", type=int, nargs="+")
    parser.add_argument("--showproductname", action="store_true")
    parser.add_argument("-P", "--showpower", action="store_true")
    parser.add_argument("-M", "--showmaxpower", action="store_true")
    parser.add_argument("-p", "--showperflevel", action="store_true")
    parser.add_argument("-l", "--showprofile", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--resetpoweroverdrive", action="store_const", const="0")
    for name in ("setperflevel", "setprofile", "setpoweroverdrive", "autorespond", "loglevel"):
        parser.add_argument(f"--{name}")
    return parser


def _chosen(cards: list[FakeAmdCard], indices: list[int] | None) -> list[FakeAmdCard]:
    if not cards:
        raise ToolExit(
            0, "ERROR:root:Driver not initialized (amdgpu not found in modules)", stderr=True
        )
    for index in indices or ():
        if not 0 <= index < len(cards):
            raise ToolExit(0, f"WARNING: No such device card{index}", stderr=True)
    return [cards[index] for index in indices] if indices else cards


def _banner(title: str = "") -> str:
    return (f" {title} " if title else "").center(_WIDTH, "=")


def _attempt(
    change: Callable[[FakeAmdCard, str], str], card: FakeAmdCard, value: str, host: ToolHost
) -> str:
    try:
        if not host.privileged:
            raise _SettingFailed("Permission denied")
        return f"GPU[{card.index}]\t\t: {change(card, value)}"
    except (_SettingFailed, OSError) as exc:
        sys.stderr.write(f"ERROR: GPU[{card.index}]\t: {exc}\n")
        return ""


def _product(card: FakeAmdCard) -> dict[str, str]:
    vbios = read(card.device / "vbios_version").split("-")
    return {
        "Card Series": read(card.device / "product_name") or "N/A",
        "Card Model": read(card.device / "device"),
        "Card Vendor": "Advanced Micro Devices, Inc. [AMD/ATI]",
        "Card SKU": vbios[1] if len(vbios) > 1 else "N/A",
        "GFX Version": card.gfx_version or "N/A",
    }


def _power(card: FakeAmdCard) -> dict[str, str]:
    if watts := card.watts("input"):
        return {"Current Socket Graphics Package Power (W)": str(watts)}
    missing = "N/A (Secondary die)" if card.watts("cap") == 0 else "N/A"
    return {"Average Graphics Package Power (W)": str(card.watts("average") or missing)}


def _cap(card: FakeAmdCard) -> dict[str, str]:
    watts = card.watts("cap")
    return {"Max Graphics Package Power (W)": "N/A" if watts is None else str(watts)}


def _profiles(card: FakeAmdCard) -> dict[str, str]:
    return {
        f"{place}. Available power profile": name.replace("_", " ") + "*" * current
        for place, (_, name, current) in enumerate(card.profiles, start=1)
    }


def _set_cap(card: FakeAmdCard, value: str) -> str:
    watts = whole_number(value)
    if watts == 0 and (default := card.watts("cap_default")) and card.accepts_cap(default):
        card.set_cap(default)
        return f"Successfully reset Power OverDrive to: {default:.0f}W"
    if not watts or not card.accepts_cap(watts):
        raise _SettingFailed(f"Unable to set Power OverDrive to {value}W")
    card.set_cap(watts)
    return f"Successfully set power to: {watts}W"


def _set_level(card: FakeAmdCard, value: str) -> str:
    if value not in _LEVELS:
        raise _SettingFailed(f"Invalid Performance level: {value}")
    card.set_level(value)
    return f"Performance level set to {value}"


def _set_profile(card: FakeAmdCard, value: str) -> str:
    for number, name, _ in card.profiles:
        if value.upper().replace(" ", "_") == name:
            card.set_level("manual")
            write(card.device / PROFILE_FILE, number)
            return f"Successfully set profile to: {name.replace('_', ' ')}"
    raise _SettingFailed(f"Unable to set Power Profile to {value}")


_SHOWS: dict[str, tuple[str, Callable[[FakeAmdCard], dict[str, str]]]] = {
    "showperflevel": ("Show Performance Level", lambda card: {"Performance Level": card.level}),
    "showmaxpower": ("Power Cap", _cap),
    "showprofile": ("Show Power Profiles", _profiles),
    "showpower": ("Power Consumption", _power),
    "showproductname": ("Product Info", _product),
}
_CHANGES: dict[str, tuple[str, Callable[[FakeAmdCard, str], str]]] = {
    "setperflevel": ("Set Performance Level", _set_level),
    "setprofile": ("Set Power Profile", _set_profile),
    "setpoweroverdrive": ("Set GPU Power OverDrive", _set_cap),
    "resetpoweroverdrive": ("Reset GPU Power OverDrive", _set_cap),
}
