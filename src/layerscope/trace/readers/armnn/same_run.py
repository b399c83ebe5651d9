"""Decides whether a capture and an event log saw the same run, and pairs their layers and inferences.

GUIDs repeat from run to run, and older logs have none, so the proof is in the times: each of the capture's
spans encloses the log's. The two profilers can read different clocks (CLOCK_MONOTONIC and its RAW form),
which are apart by an unknown offset that drifts slowly.
"""

from bisect import bisect_right
from typing import NamedTuple

import polars as pl

from layerscope.trace.model import ID, Trace

_DRIFT = 500e-6  # the most that Linux slews a clock
_ROUNDING_NS = 500


class Match(NamedTuple):
    layers: pl.DataFrame  # layer, log_layer
    inferences: pl.DataFrame  # inference, log_inference, and the offset_ns to add to the log's times


class _Execution(NamedTuple):
    layer: int
    guid: int | None
    start_ns: int
    duration_ns: int


def match_networks(capture: Trace, log: Trace) -> Match | None:
    """Returns the pairs, if every network of the log is in the capture."""
    candidates = capture.inferences.drop_nulls(["start_ns", "duration_ns"]).partition_by("network")
    matches = []
    for logged in log.inferences.filter("whole").partition_by("network"):
        for index, captured in enumerate(candidates):
            if match := _match_network(capture, captured, log, logged):
                matches.append(match)
                del candidates[index]
                break
        else:
            return None
    if len(matches) < log.networks.height:
        return None
    return Match(*(pl.concat(frames) for frames in zip(*matches, strict=True)))


def _match_network(capture: Trace, captured: pl.DataFrame, log: Trace, logged: pl.DataFrame) -> Match | None:
    for ours, theirs in _likely_pairs(captured.filter("whole"), logged):
        if found := _nest(_spans_of(capture, ours), _spans_of(log, theirs)):
            layers, offset_ns = found
            anchor_ns = log.inferences["start_ns"][theirs]
            match = Match(layers, _pair_inferences(captured, logged, anchor_ns, offset_ns))
            if _encloses(capture, log, match):
                return match
    return None


def _likely_pairs(captured: pl.DataFrame, logged: pl.DataFrame) -> list[tuple[int, int]]:
    """Returns pairs of inferences that may be the same one: the last, the first, and the nearest in time."""
    if captured.is_empty():
        return []
    ours, theirs = captured["start_ns"], logged["start_ns"]
    nearest_logged = (theirs - ours[0]).abs().arg_min() or 0
    nearest_captured = (ours - theirs[0]).abs().arg_min() or 0
    pairs = (
        (captured["inference"][row], logged["inference"][log_row])
        for row, log_row in ((-1, -1), (0, 0), (0, nearest_logged), (nearest_captured, 0))
        # Both clocks count from the same boot.
        if abs(ours[row] - theirs[log_row]) <= abs(ours[row]) / 100 + 60e9
    )
    return list(dict.fromkeys(pairs))


def _spans_of(trace: Trace, inference: int) -> list[_Execution]:
    outermost = trace.layers.filter(pl.col("parent").is_null()).select("layer", "workload_guid")
    spans = trace.spans.filter(pl.col("inference") == inference).join(outermost, on="layer").sort("start_ns")
    return [_Execution(*row) for row in spans["layer", "workload_guid", "start_ns", "duration_ns"].rows()]


def _nest(captured: list[_Execution], logged: list[_Execution]) -> tuple[pl.DataFrame, int] | None:
    """Puts each logged span inside a captured one, in order and with one offset between the clocks."""
    if not captured or not logged:
        return None
    remaining = iter(captured)
    earliest, latest = float("-inf"), float("inf")  # the bounds of the offset
    pairs = []
    before_ns = logged[0].start_ns
    for inner in logged:
        end_ns = inner.start_ns + inner.duration_ns
        slack = (end_ns - before_ns) * _DRIFT
        before_ns = inner.start_ns
        # Some workloads, such as a concatenation in place, leave no event in the log.
        for outer in remaining:
            low = max(earliest, outer.start_ns - inner.start_ns) - slack - _ROUNDING_NS
            high = min(latest, outer.start_ns + outer.duration_ns - end_ns) + slack + _ROUNDING_NS
            if low <= high and (None in (inner.guid, outer.guid) or inner.guid == outer.guid):
                earliest, latest = low, high
                pairs.append((outer.layer, inner.layer))
                break
        else:
            return None
    offset_ns = 0 if earliest <= 0 <= latest else round((earliest + latest) / 2)
    return pl.DataFrame(pairs, {"layer": ID, "log_layer": ID}, orient="row"), offset_ns


def _pair_inferences(
    captured: pl.DataFrame, logged: pl.DataFrame, anchor_ns: int, offset_ns: int
) -> pl.DataFrame:
    """Works outwards from the inference whose offset is known, and follows the drift."""
    middles = (captured["start_ns"] + captured["duration_ns"] // 2).to_list()
    ends = (captured["start_ns"] + captured["duration_ns"]).to_list()
    numbers = captured["inference"].to_list()
    rows = logged.select("inference", "start_ns", "duration_ns").rows()
    split = bisect_right(rows, anchor_ns, key=lambda row: row[1])
    pairs = {}
    for side in (rows[:split][::-1], rows[split:]):
        offset, known_ns = offset_ns, anchor_ns
        for log_inference, start_ns, duration_ns in side:
            index = bisect_right(middles, start_ns + offset)
            if index < len(middles) and middles[index] <= start_ns + duration_ns + offset:
                limit = round(abs(start_ns - known_ns) * _DRIFT) if offset_ns else 0
                offset += max(-limit, min(limit, ends[index] - (start_ns + duration_ns) - offset))
                known_ns = start_ns
                pairs[numbers[index]] = (numbers[index], log_inference, offset)
    schema = {"inference": ID, "log_inference": ID, "offset_ns": pl.Int64}
    return pl.DataFrame(sorted(pairs.values()), schema, orient="row")


def _encloses(capture: Trace, log: Trace, match: Match) -> bool:
    logged = log.spans.select(log_inference="inference", log_layer="layer", logged_ns="duration_ns")
    both = (
        logged.join(match.layers, on="log_layer")
        .join(match.inferences, on="log_inference")
        .join(capture.spans, on=["inference", "layer"])
    )
    fits = both["logged_ns"] <= both["duration_ns"] * (1 + _DRIFT) + _ROUNDING_NS
    return not both.is_empty() and fits.all()
