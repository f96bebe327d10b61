"""An event loop in virtual time, which jumps to the next timer whenever nothing is ready."""

import asyncio
import heapq
import itertools
import math

_TICKS_PER_SECOND = 1000
_MOST_STEPS_IN_AN_INSTANT = 100_000


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no selector and starts no thread. `after_step` is called as each instant ends."""

    def __init__(self):
        super().__init__()
        self.after_step = lambda: None
        self._tick, self._steps = 0, 0
        self._timers, self._order = [], itertools.count()
        self._queued = []

    def time(self):
        return self._tick / _TICKS_PER_SECOND

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if when < math.inf:
            tick = max(self._tick + 1, math.ceil(when * _TICKS_PER_SECOND))
            heapq.heappush(self._timers, (tick, next(self._order), timer))
        return timer

    def run_in_executor(self, _, function, *args):
        done = self.create_future()
        done.set_result(function(*args))
        return done

    def in_order(self, *key):
        """A future that is done within this instant, after those with lower keys.

        The services go through sets of names, whose order differs from one process to the next.
        """
        self._queued.append((key, turn := self.create_future()))
        return turn

    def _run_once(self):
        ready, timers = self._ready, self._timers
        if not ready and self._queued:
            queued, self._queued = self._queued, []
            for _, turn in sorted(queued, key=lambda each: each[0]):
                if not turn.done():
                    turn.set_result(None)
        elif not ready:
            self.after_step()
            while timers[0][2].cancelled():
                heapq.heappop(timers)
            self._tick, self._steps = timers[0][0], 0
            while timers and timers[0][0] == self._tick:
                ready.append(heapq.heappop(timers)[2])
        self._steps += 1
        if self._steps > _MOST_STEPS_IN_AN_INSTANT:
            raise RuntimeError("a task spins without waiting")
        for _ in range(len(ready)):
            if not (handle := ready.popleft()).cancelled():
                handle._run()
