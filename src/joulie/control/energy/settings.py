"""The variables of the energy accounts, which the controller and replay load alike."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from joulie.config.settings import boolean, comma_list, label_key, one_of, optional, setting

Lever: TypeAlias = Literal["sleep", "limits", "placement", "consolidation"]


def _levers(text: str) -> frozenset[Lever]:
    return frozenset(map(one_of(*get_args(Lever)), comma_list(text)))


@dataclass(frozen=True)
class AccountSettings:
    """Whether accounts are kept, for whom, and what the estimate of the saving credits."""

    enabled: bool = setting(
        "ENERGY_ACCOUNTS", "true", boolean, "Keep daily energy accounts as EnergyAccounts."
    )
    team_label: str | None = setting(
        "ENERGY_TEAM_LABEL",
        "",
        optional(label_key),
        "A label of namespaces, or else of their pods, by which energy is also added up.",
        fatal=True,
    )
    what_if: bool = setting(
        "ENERGY_WHAT_IF",
        "false",
        boolean,
        "Estimate what would be saved, since nothing is enforced. `observeOnly` sets it.",
    )
    levers: frozenset[Lever] | None = setting(
        "ENERGY_LEVERS",
        "",
        optional(_levers),
        "What the estimate of the saving credits to Joulie, of `sleep`, `limits`, `placement` and "
        "`consolidation`. Unset: what the controller's own switches turn on. The chart also knows "
        "of the extender, and of the switches that `observeOnly` holds off.",
        fatal=True,
    )
