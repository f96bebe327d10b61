"""Divides a node's GPU ceiling among its cards, by what each has a use for."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

from joulie.api.hardware import HeldCeiling
from joulie.api.units import Seconds, Watts

Key = TypeVar("Key")

# An appetite falls only after this long, since training pauses between its steps.
_HOLD: Seconds = 180.0
_MARGIN = 1.03
_PRESSING_OF_LIMIT = 0.98
_STEPS_IN_RANGE = 20


class Card(NamedTuple):
    least: int
    wanted: int
    most: int


class Appetite(NamedTuple):
    """The limit under which a card would not be held back."""

    watts: Watts = 0.0
    peak: Watts = 0.0  # what the readings call for since the hold began
    held_until: Seconds = 0.0

    @property
    def falling(self) -> bool:
        return 0 < self.peak < self.watts

    def after(self, draw: Watts | None, card: Card, limit: Watts, now: Seconds) -> "Appetite":
        """A card at its limit hides what it wants: it keeps a known appetite, or asks for all."""
        if draw is None or draw >= _PRESSING_OF_LIMIT * limit:
            return Appetite(self.watts if self.watts > limit else card.most, 0.0, now + _HOLD)
        step = max(1, (card.most - card.least) / _STEPS_IN_RANGE)
        seen = card.least + step * max(0, math.ceil((_MARGIN * draw - card.least) / step))
        if seen >= self.watts:
            return Appetite(seen, 0.0, now + _HOLD)
        if not self.peak:
            return Appetite(self.watts, seen, now + _HOLD)
        if now >= self.held_until:
            return Appetite(max(self.peak, seen), 0.0, now + _HOLD)
        return self._replace(peak=max(self.peak, seen))

    def of(self, card: Card) -> Card:
        return card._replace(wanted=max(card.least, min(card.most, math.ceil(self.watts))))


def divide(ceiling: Watts, cards: Mapping[Key, Card]) -> dict[Key, int]:
    """Each gets its least, whatever the ceiling; then what it wants; then what is left.

    Small wants are met whole, and the rest are cut to one level. A card that is held back hides
    a new job's appetite, so in proportion to its old one it could starve for good.
    """
    room = max(0, math.floor(ceiling) - sum(card.least for card in cards.values()))
    wants = [card.wanted - card.least for card in cards.values()]
    level = _level(wants, room)
    if level is not None:
        return {key: min(card.wanted, card.least + level) for key, card in cards.items()}
    spare = sum(card.most - card.wanted for card in cards.values())
    left = min(spare, room - sum(wants))
    return {key: c.wanted + (c.most - c.wanted) * left // (spare or 1) for key, c in cards.items()}


def _level(wants: list[int], room: int) -> int | None:
    """The highest that the wants can be cut to within the room, or None if all of them fit."""
    for served, want in enumerate(sorted(wants)):
        share = room // (len(wants) - served)
        if want > share:
            return share
        room -= want
    return None


def held_by(cards: Collection[Card], ceiling_id: str = "") -> HeldCeiling:
    least, wanted, most = (sum(figures) for figures in zip(*cards, strict=True))
    busy = sum(card.wanted > card.least for card in cards)
    return HeldCeiling(ceiling_id, len(cards), least, most, wanted, busy)


def within(card: Card, planned: Watts | None) -> Card:
    """The card under a cap of the policy's."""
    most = max(card.least, min(card.most, math.floor(planned or card.most)))
    return Card(card.least, min(card.wanted, most), most)
