"""The answer that a build acts on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

QUIET_ADVICE = "Record it again on a quiet machine."


class Outcome(StrEnum):
    """From best to worst."""

    PASS = "pass"  # proven to be under the limit
    UNSURE = "unsure"  # measured under the limit, but not proven
    CANNOT_JUDGE = "cannot-judge"
    FAIL = "fail"


class Decision(NamedTuple):
    outcome: Outcome
    reasons: tuple[str, ...]
    more_runs: int | None = None  # on each side, to settle it

    @property
    def exit_status(self) -> int:
        return {Outcome.FAIL: 1, Outcome.CANNOT_JUDGE: 2}.get(self.outcome, 0)

    def to_json(self) -> dict[str, object]:
        return {
            "outcome": self.outcome.value,
            "exit_status": self.exit_status,
            "reasons": list(self.reasons),
            "more_runs": self.more_runs,
        }


def decided(outcome: Outcome, reason: str, more_runs: int | None = None) -> Decision:
    return Decision(outcome, (reason,), more_runs)


def worst_of(decisions: Iterable[Decision], strict: bool = False) -> Decision:
    """Returns the worst outcome, with all its reasons. With `strict`, only a proven pass is one."""
    decisions = list(decisions)
    worst = max((decision.outcome for decision in decisions), key=list(Outcome).index, default=Outcome.PASS)
    deciding = [decision for decision in decisions if decision.outcome == worst]
    return Decision(
        Outcome.CANNOT_JUDGE if strict and worst == Outcome.UNSURE else worst,
        tuple(dict.fromkeys(reason for decision in deciding for reason in decision.reasons)),
        max((decision.more_runs for decision in deciding if decision.more_runs), default=None),
    )
