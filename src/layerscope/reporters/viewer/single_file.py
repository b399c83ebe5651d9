"""Writes the viewer as one page that holds its own answers, small enough to attach to a bug report."""

import gzip
from bisect import bisect_right
from itertools import accumulate, chain, zip_longest
from typing import Any, NamedTuple

import msgspec

from layerscope.reporters.viewer import inferences, latency, layers, windows
from layerscope.reporters.viewer.overview import PageLimits, describe_subject
from layerscope.reporters.viewer.page import build_page
from layerscope.reporters.viewer.subject import Side, ViewerSubject
from layerscope.reporters.viewer.windows import TimeWindow

_MOST_PACKED = 7_000_000  # for a page of 10 MB: Base64 adds a third, and the front end 0.3 MB
_SLOWEST, _MOST_LAYERS, _MOST_GROUPS = 20, 20_000, 16
_OUTLINE_COLUMNS = 4000
_ENTRIES_PER_TRACK = 40  # what a track of a tile costs, even when it is empty


class _Budget(NamedTuple):
    """For each side. Real traces fit at once; the rest is halved until it does."""

    limits: PageLimits
    entries: int = 120_000  # on the timeline: for the whole run, and again for the chosen inferences
    tracks: int = 1000
    letters: int = 4000  # in one name or message

    def halved(self) -> "_Budget":
        limits = PageLimits._make((limit or 0) // 2 for limit in self.limits)
        return _Budget(limits, self.entries // 2, self.tracks // 2, max(self.letters // 2, 60))


def single_file(subject: ViewerSubject) -> str:
    # Each group of inferences repeats the figures of every layer.
    most_layers = max(side.trace.layers.height for side in subject.sides)
    groups = min(_MOST_LAYERS // (most_layers + 1), _MOST_GROUPS)
    budget = _Budget(PageLimits(items=400, layers=_MOST_LAYERS, columns=20_000, groups=groups))
    while len(packed := gzip.compress(msgspec.json.encode(_contents(subject, budget)), 4)) > _MOST_PACKED:
        budget = budget.halved()
    return build_page(subject.title, packed)


def _contents(subject: ViewerSubject, budget: _Budget) -> dict[str, Any]:
    """Answers, under the address of each request that the page would send to a server, and the tiles."""
    answers: dict[str, Any] = {}
    runs: list[list[dict[str, Any]]] = [[] for _ in subject.sides]  # of each side: whole, then by group
    groups = subject.groups[: budget.limits.groups]
    for group in (None, *groups):
        of_group = {} if group is None else {"group": groups.index(group)}
        described = answers[_request("subject", **of_group)] = describe_subject(subject, budget.limits, group)
        for number, (side, run) in enumerate(zip(subject.sides, described["runs"], strict=True)):
            answers |= _about_layers(side, group, run, {"side": number, **of_group})
            runs[number].append(run)

    tiles = []
    for number, (side, own_runs) in enumerate(zip(subject.sides, runs, strict=True)):
        networks = [network for run in own_runs for network in run["networks"]]
        side_tiles, held, notes = _timeline(side, networks, budget)
        tiles.append(side_tiles)
        answers[_request("tracks", side=number)] = windows.describe_tracks(side.timeline, budget.tracks)
        for inference, place in inferences.places(side, _clickable(own_runs)).items():
            answers[_request("place", side=number, id=inference)] = place
        for inference, breakdown in inferences.breakdowns(side, held).items():
            answers[_request("inference", side=number, id=inference)] = breakdown
        if (left_out := len(side.timeline.tracks) - budget.tracks) > 0:
            notes.append(f"This file leaves out the last {left_out:,} tracks of the timeline.")
        if left_out := len(subject.groups) - len(groups):
            notes.append(f"This file cannot show the last {left_out:,} groups of inferences alone.")
        for run in own_runs:
            run["notes"] += notes

    contents = {"answers": answers, "tiles": tiles}
    if _clip_texts(contents, budget.letters):
        for run in chain(*runs):
            run["notes"].append(f"This file cuts names and messages at {budget.letters:,} characters.")
    return contents


def _request(question: str, **details: int) -> str:
    return f"{question}?{'&'.join(f'{name}={value}' for name, value in details.items())}"


def _about_layers(
    side: Side, group: str | None, run: dict[str, Any], where: dict[str, int]
) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    summary, explainer = side.summary_of(group), side.explainer(group)
    for network in run["networks"]:
        shown = {layer["id"] for layer in network["layers"]}
        histograms = layers.layer_histograms(summary, network["id"], shown)
        answers[_request("histograms", **where, network=network["id"])] = histograms
        for layer in shown:
            answers[_request("explanation", **where, layer=layer)] = layers.explanation(explainer, layer)
    return answers


def _clickable(runs: list[dict[str, Any]]) -> list[int]:
    """The inferences that a finding, a chart or a button leads to."""
    found = {finding["inference"] for run in runs for finding in run["findings"]} - {None}
    for network in (network for run in runs for network in run["networks"]):
        found.update(network["latency"]["id"], network["landmarks"].values())
        found.update(inference for points in network["sizes"] for inference in points["id"])
    return sorted(found)


def _timeline(
    side: Side, networks: list[dict[str, Any]], budget: _Budget
) -> tuple[list[dict[str, Any]], list[int], list[str]]:
    """Returns the tiles, the inferences that they hold in full, and a note on what they leave out."""
    timeline = side.timeline
    tracks = range(min(len(timeline.tracks), budget.tracks))
    margin_ns = timeline.length_ns // 50 + 4  # so that a slice at either end is drawn whole
    whole = TimeWindow(-margin_ns, timeline.length_ns + margin_ns, 1, tracks, budget.entries)
    sizes = sorted(windows.sizes(timeline, whole))
    if sum(sizes) <= budget.entries and side.trace.spans.height + side.inferences.height <= budget.entries:
        return [windows.tile(timeline, whole)], side.inferences["inference"].to_list(), []

    # The tracks with the fewest entries stay exact, as far as half the budget goes.
    fitting = bisect_right(list(accumulate(sizes)), budget.entries // 2)
    exact_up_to = min(sizes[fitting:], default=budget.entries) - 1
    columns = max(min(_OUTLINE_COLUMNS, budget.entries // (2 * len(tracks) + 1)), 1)
    tiles = [windows.tile(timeline, whole._replace(columns=columns, exact_up_to=exact_up_to))]

    wanted = _worth_holding(side, networks)
    places = inferences.places(side, wanted)
    held, left = [], budget.entries
    for inference in filter(places.__contains__, wanted):
        start, length = int(places[inference]["start"]), places[inference]["length"]
        margin_ns = length // 8 + 1
        window = whole._replace(start_ns=start - margin_ns, end_ns=start + length + margin_ns)
        left -= _ENTRIES_PER_TRACK * len(tracks)
        if left <= 0 or places[inference]["track"] not in tracks:
            continue
        if (size := sum(windows.sizes(timeline, window))) <= left:
            tiles.append(windows.tile(timeline, window))
            held.append(inference)
            left -= size
    return tiles, held, [_selection_note(side, len(held), len(held) == len(wanted))]


def _worth_holding(side: Side, networks: list[dict[str, Any]]) -> list[int]:
    """The networks take turns, so that each gets its first, its typical and its slowest inferences."""
    ranked = []
    for network in networks:
        if network["landmarks"]:
            own = side.inferences_of(side.summary.networks[network["id"]])
            ranked.append([*network["landmarks"].values(), *latency.slowest(own, _SLOWEST)])
    return list(dict.fromkeys(each for turn in zip_longest(*ranked) for each in turn if each is not None))


def _selection_note(side: Side, held: int, all_wanted: bool) -> str:
    if not held:
        return "The statistics are exact for the whole run. This file holds the timeline only in outline."
    which = "the first, a typical and the slowest" + ("" if all_wanted else ", as far as they fit")
    return (
        f"The statistics are exact for the whole run. This file holds {held:,} of its "
        f"{side.inferences.height:,} inferences in full detail ({which}), "
        "and the rest of the timeline in outline."
    )


def _clip_texts(container: dict[Any, Any] | list[Any], most: int) -> bool:
    """Shortens long texts in place, and returns whether there were any."""
    clipped = False
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        kind = type(value)
        if kind is str and len(value) > most:
            container[key], clipped = value[: most - 1] + "…", True
        elif kind is dict or (kind is list and value and not isinstance(value[0], int)):
            clipped |= _clip_texts(value, most)
    return clipped
