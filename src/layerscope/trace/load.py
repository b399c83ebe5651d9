"""Any input as a Trace, recognised by its content."""

from layerscope.errors import InputError
from layerscope.trace.combine import combine
from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.pipe.gather import Progress
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.trace.source import PathLike, read_source, source_name
from layerscope.wire.resync import capture_order, is_incoming


def load(path: PathLike, *more: PathLike, progress: Progress | None = None) -> Trace:
    """Reads captures of the pipe, Arm NN's event logs and ONNX Runtime's profiles. "-" is standard input.

    Each file adds its own processes, but a capture and a log of the same run become one.
    `progress` is called with the number of bytes that each step has read.
    """
    traces = [_load_one(each, progress) for each in (path, *more)]
    if more:
        from layerscope.trace.readers.armnn.join import join_same_runs

        traces = join_same_runs(traces)
    return combine(traces)


def _load_one(path: PathLike, progress: Progress | None) -> Trace:
    data, source = read_source(path), source_name(path)
    if capture_order(data):
        return read_pipe(data, source, progress)
    if is_incoming(data):
        raise InputError(f"{source} holds the host's commands, not a profile; layerscope dump prints them")
    from layerscope.trace.text import read_text

    trace = read_text(data, source)
    if progress:
        progress(len(data))
    return trace
