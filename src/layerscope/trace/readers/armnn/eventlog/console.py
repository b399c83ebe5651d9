"""What Arm NN logs around the JSON: its version, the time to load, and why layers fell back."""

import re

from layerscope.trace.model import Fallback
from layerscope.trace.operators import canonical_operator
from layerscope.trace.readers.armnn.names import KNOWN_OPERATORS

_VERSION = re.compile(r"ArmNN v\d[\d.]*")
_REFUSAL = re.compile(r"Layer of type (\w+) is not supported on requested backend (\w+)")
_DELEGATE_REFUSAL = re.compile(
    r"(?<!\w)([A-Z][A-Z0-9_]{1,40}): not supported by armnn(?:: (.*)|\r?$)", re.MULTILINE
)
_OPERATORS = {name.lower(): canonical_operator(name) for name in sorted(KNOWN_OPERATORS)}
_OPERATORS["transposeconv2d"] = "TransposeConv"
_FALLING_BACK = ", falling back to the next backend"
_LONGEST_WARNING = 8192
_MOST_STEPS = 100_000  # so that their sum cannot overflow
_STEP_NAMES = {
    "Initialization": "initialise",
    "Network parsing": "parse",
    "Parse nodes to ArmNN": "parse",
    "Optimization": "optimise",
    "Optimize ArmnnSubgraph": "optimise",
    "Network loading": "load",
    "Load ArmnnSubgraph": "load",
}
_STEP = re.compile(rf"Info: ({'|'.join(_STEP_NAMES)}) time: (\d{{1,7}}(?:\.\d*)?) ms")


def software_version(console: str) -> str:
    return match[0] if (match := _VERSION.search(console)) else ""


def fallbacks(console: str) -> list[Fallback]:
    """Reads the warnings of the optimiser, whose reasons can run over several lines, and of the delegate."""
    _, *fields = _REFUSAL.split(console)
    found = []
    for layer_type, backend, rest in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        warning, is_fallback, _ = rest[:_LONGEST_WARNING].partition(_FALLING_BACK)
        if is_fallback:
            reason = warning.partition("(reason: ")[2].removesuffix(")")
            found.append(Fallback(canonical_operator(layer_type), backend, " ".join(reason.split())))
    for word, reason in _DELEGATE_REFUSAL.findall(console):
        operator = _OPERATORS.get(word.replace("_", "").lower(), word)
        # The delegate does not say which of its backends refused.
        found.append(Fallback(operator, "Arm NN", reason[:_LONGEST_WARNING].strip()))
    return found


def start_up_steps(console: str) -> list[tuple[str, int]]:
    """The names and nanoseconds of the steps that ExecuteNetwork and the delegate time by themselves."""
    return [(_STEP_NAMES[step], round(float(ms) * 1e6)) for step, ms in _STEP.findall(console)[:_MOST_STEPS]]
