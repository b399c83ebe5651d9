"""What the front end may ask the server."""

from collections.abc import Mapping
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.reporters.viewer import inferences, layers, windows
from layerscope.reporters.viewer.overview import OTHER_SPANS, PageLimits, describe_subject
from layerscope.reporters.viewer.subject import ViewerSubject

MOST_COLUMNS, MOST_TRACKS = 1 << 15, 1 << 10
_TIMES = range(-(2**63), 2**63)


class BadQuestionError(LayerscopeError):
    """A request that the front end would never make."""


def answer(subject: ViewerSubject, question: str, details: Mapping[str, str]) -> Any:
    def number(name: str, allowed: range) -> int:
        try:
            if (value := int(details[name])) in allowed:
                return value
        except (KeyError, ValueError):
            pass
        raise BadQuestionError(f"{name} must be a whole number from {allowed.start} to {allowed.stop - 1}")

    group = subject.groups[number("group", range(len(subject.groups)))] if "group" in details else None
    if question == "subject":
        return describe_subject(subject, PageLimits(), group)
    side = subject.sides[number("side", range(len(subject.sides)))]
    match question:
        case "histograms":
            network = number("network", range(OTHER_SPANS, side.trace.networks.height))
            return layers.layer_histograms(side.summary_of(group), network)
        case "explanation":
            layer = number("layer", range(side.trace.layers.height))
            return layers.explanation(side.explainer(group), layer)
        case "place" | "inference":
            inference = number("id", range(side.trace.inferences.height))
            describe = inferences.places if question == "place" else inferences.breakdowns
            return describe(side, [inference]).get(inference)
        case "tracks":
            return windows.describe_tracks(side.timeline)
        case "window":
            start = number("start", _TIMES)
            end = number("end", range(start + 1, min(start, 0) + _TIMES.stop))
            first = number("first", range(len(side.timeline.tracks) + 1))
            tracks = range(first, number("stop", range(first, first + MOST_TRACKS)))
            columns = number("columns", range(1, MOST_COLUMNS))
            return windows.tile(side.timeline, windows.TimeWindow(start, end, columns, tracks))
        case "find":
            after = number("start", _TIMES), number("track", range(-1, len(side.timeline.tracks)))
            backwards = number("backwards", range(2)) == 1
            return windows.find(side.timeline, details.get("text", ""), after, backwards)
    raise BadQuestionError("the viewer has no such request")
