"""What the checks have seen: broken promises, counts and delays."""

from collections import Counter, defaultdict


class Findings:
    def __init__(self, report, say, deadline):
        self.broken = report  # takes the promise, its subject and the details
        self.say = say
        self.deadline = deadline  # in seconds; every other is a multiple of it
        self.counts = Counter()
        self.delays = defaultdict(list)
