"""What must hold for any input."""

import io
import json
import os
from contextlib import contextmanager, redirect_stdout
from functools import cache
from unittest.mock import patch

from layerscope.analysis.explanation import explain
from layerscope.analysis.summary import summarise
from layerscope.errors import DecodeError
from layerscope.reporters.explanation import print_explanation
from layerscope.reporters.report_json import report_json
from layerscope.reporters.report_text import print_report
from layerscope.trace.jit import HELPERS, Kernel
from layerscope.wire.messages import decode_message
from layerscope.wire.streams import StreamTracker


@contextmanager
def kernels(compiled):
    """Runs every kernel in one form, whatever the size of its job."""

    def sized(kernel, _steps):
        if not compiled:
            return kernel.uncompiled
        return _with_bounds_checks(kernel) if os.environ.get("NUMBA_BOUNDSCHECK") else kernel.compiled

    with patch.object(Kernel, "sized", sized):
        yield


@cache
def _with_bounds_checks(kernel):
    """The usual entry of a kernel is a C function, which cannot pass an IndexError on."""
    from layerscope.trace.jit_numba import numba, register

    for helper in HELPERS:
        register(helper)
    return numba.njit(kernel.function, error_model="numpy")


def report(trace):
    """Prints both forms of the report and an explanation, and returns the JSON."""
    summary = summarise(trace)
    printed = json.dumps(report_json(summary), allow_nan=False)
    with redirect_stdout(io.StringIO()) as text:
        print_report(summary)
        if trace.layers.height:
            print_explanation(summary, explain(summary))
    text.getvalue().encode()  # a lone surrogate would fail on a real terminal
    for network in summary.networks:
        for stats in (network.stats, network.outside, *(layer.stats for layer in network.layers)):
            assert all(value is None or value >= 0 for value in stats), stats
    return printed


def decoded_one_by_one(pieces):
    """Returns the records that the per-record decoder finds, and the offsets of the damage."""
    tracker, records, damage = StreamTracker(), [], []
    placed = [each for piece in pieces for each in tracker.feed(piece)]
    for item, _, codec in [*placed, *tracker.finish()]:
        try:
            if isinstance(item, DecodeError):
                raise item
            if codec:
                records.extend(record for _, record in codec.decode(item))
            else:
                decode_message(item)
        except DecodeError as error:
            damage.append(error.offset)
    return records, damage
