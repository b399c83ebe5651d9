"""Compares runs from before and after a change."""

from layerscope.analysis.diff.budget import check_budget
from layerscope.analysis.diff.comparison import compare
from layerscope.analysis.diff.decision import Decision, Outcome
from layerscope.analysis.diff.judging import gate
from layerscope.analysis.diff.model import Change, Comparison, LayerChange, NetworkChange, Verdict

__all__ = [
    "Change",
    "Comparison",
    "Decision",
    "LayerChange",
    "NetworkChange",
    "Outcome",
    "Verdict",
    "check_budget",
    "compare",
    "gate",
]
