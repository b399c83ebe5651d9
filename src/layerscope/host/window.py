"""When the timeline should be on, for a plan with a delay, a duration or a number of inferences."""

from __future__ import annotations

from math import inf

from layerscope.host.plan import Plan

# For a shorter wait, switching off and on again could miss the start, and saves little.
_SHORTEST_PAUSE = 0.25


class Window:
    """The timeline starts on whatever the plan says, because only then does Arm NN describe networks well.

    Once inferences arrive, it pauses until the window opens. `early` counts those that came before.
    """

    def __init__(self, plan: Plan, now: float) -> None:
        self.early = 0
        self.closed = False
        self._plan = plan
        self._opens = now + plan.delay
        self._opened = None if plan.delay or plan.skip else now
        self._paused = False
        self._first_inference: tuple[float, int] | None = None

    @property
    def counts_inferences(self) -> bool:
        return not self.closed and (self._opened is None or self._plan.inferences is not None)

    @property
    def has_opened(self) -> bool:
        return self._opened is not None

    def deadline(self, now: float) -> float:
        if self._opened is None:
            return self._opens if now < self._opens else inf
        return inf if self.closed or self._plan.duration is None else self._opened + self._plan.duration

    def wants_timeline(self, now: float, seen: int, counted: int | None) -> bool:
        """`seen` counts the inferences in the timeline, and `counted` all of them, if a counter tells."""
        plan = self._plan
        if self._opened is None:
            self.early = seen
            # While the timeline pauses, only the counter shows the inferences.
            done = max(seen, counted or 0) if self._paused else seen
            if now < self._opens or done < plan.skip:
                if not self._paused and seen > 0 and (counted is not None or seen >= plan.skip):
                    self._paused = self._seconds_until_open(now, seen) > _SHORTEST_PAUSE
                return not self._paused
            self._opened = now
            if not (self._paused or plan.delay):
                self.early = plan.skip
        enough = plan.inferences is not None and seen - self.early >= plan.inferences
        self.closed = self.closed or enough or now >= self.deadline(now)
        return not self.closed

    def _seconds_until_open(self, now: float, seen: int) -> float:
        then, seen_then = self._first_inference = self._first_inference or (now, seen)
        each = (now - then) / (seen - seen_then) if seen > seen_then else 0
        return max(self._opens - now, (self._plan.skip - seen) * each)
