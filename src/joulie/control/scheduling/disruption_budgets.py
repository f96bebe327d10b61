"""The cluster's PodDisruptionBudgets, indexed so that a pod's own are quick to find."""

from joulie.api.evictions import DisruptionBudgetInfo
from joulie.api.placement_rules import MOST_ITEMS
from joulie.control.pods import PodInfo, label_map

_ANY_LABEL = ""


class DisruptionBudgets:
    """Keeps each budget under one label that all its pods have, where there is such a label."""

    def __init__(self) -> None:
        self.known = False  # whether they can be read just now
        self.version = 0  # rises with every change
        self._places: dict[str, tuple[str, str]] = {}  # the namespace and that label, by key
        self._by_place: dict[tuple[str, str], dict[str, DisruptionBudgetInfo]] = {}

    def set(self, key: str, budget: DisruptionBudgetInfo | None) -> None:
        """Take in a budget by its `namespace/name`, or its deletion."""
        self.version += 1
        if place := self._places.pop(key, None):
            del self._by_place[place][key]
            if not self._by_place[place]:
                del self._by_place[place]
        if budget and budget.pods is not None:
            equal = (
                test for test in budget.pods if test.operator == "In" and len(test.values) == 1
            )
            choices = [(key.partition("/")[0], f"{test.key}={test.values[0]}") for test in equal]
            # Labels such as a release's name are shared by many budgets, so take the rarest.
            place = self._places[key] = min(
                choices or [(key.partition("/")[0], _ANY_LABEL)],
                key=lambda each: len(self._by_place.get(each, ())),
            )
            self._by_place.setdefault(place, {})[key] = budget

    def of(self, pod: PodInfo) -> list[DisruptionBudgetInfo] | None:
        """The budgets that select a pod; `None` if too many would have to be tried."""
        places = (self._by_place.get((pod.namespace, label)) for label in (_ANY_LABEL, *pod.labels))
        near = [each for each in places if each]
        if sum(map(len, near)) > MOST_ITEMS:
            return None
        tags = label_map(pod.labels) if near else {}
        budgets = (budget for each in near for budget in each.values())
        return [b for b in budgets if all(test.matches(tags) for test in b.pods or ())]
