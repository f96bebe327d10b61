"""Which budgets cover which nodes."""

import random

from joulie.api.budgets import BudgetSelector, BudgetSpec
from joulie.api.selectors import Requirement
from joulie.control.budgets.coverage import BudgetCoverage

KEYS, VALUES = ("site", "row", "rack"), ("a", "b", "")


def test_it_agrees_with_trying_every_selector_on_every_node():
    chance, coverage = random.Random(1), BudgetCoverage()

    def labels(most):
        return {key: chance.choice(VALUES) for key in chance.sample(KEYS, chance.randint(0, most))}

    def requirement():
        operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = chance.choices(VALUES, k=2) if operator.endswith("In") else ()
        return Requirement(chance.choice(KEYS), operator, tuple(values))

    specs, nodes = [], {}
    for _ in range(200):
        if chance.random() < 0.3:
            expressions = tuple(requirement() for _ in range(chance.randint(0, 2)))
            specs.insert(0, BudgetSpec(BudgetSelector(labels(2), expressions), 1))
            del specs[8:]
        nodes[f"n{chance.randrange(12)}"] = labels(3)
        selectors = [spec.node_selector.compiled() for spec in specs]
        expected = {
            name: tuple(row for row, each in enumerate(selectors) if each.matches(own))
            for name, own in nodes.items()
        }
        assert coverage.follow(specs, nodes) == {n: rows for n, rows in expected.items() if rows}
