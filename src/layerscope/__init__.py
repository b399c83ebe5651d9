"""The open profiler for neural networks on Arm devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.analysis.diff import Comparison as Comparison
    from layerscope.analysis.diff import compare as compare
    from layerscope.analysis.diff import gate as gate
    from layerscope.analysis.explanation import explain as explain
    from layerscope.analysis.limits import GivenLimits as GivenLimits
    from layerscope.analysis.summary import Summary as Summary
    from layerscope.analysis.summary import summarise as summarise
    from layerscope.errors import DecodeError as DecodeError
    from layerscope.errors import InputError as InputError
    from layerscope.errors import LayerscopeError as LayerscopeError
    from layerscope.fleet.dataset import DataSet as DataSet
    from layerscope.fleet.update import batch as batch
    from layerscope.host.collector import Collector as Collector
    from layerscope.host.plan import Plan as Plan
    from layerscope.host.replay import replay as replay
    from layerscope.reporters.export import export as export
    from layerscope.reporters.notebook import to_html as to_html
    from layerscope.reporters.notebook import view as view
    from layerscope.run.calibration import calibrate as calibrate
    from layerscope.run.runner import run_model as run_model
    from layerscope.sql import query as query
    from layerscope.target.handler_runner import HandlerRunner as HandlerRunner
    from layerscope.target.profiler import Profiler as Profiler
    from layerscope.target.registry import CounterRegistry as CounterRegistry
    from layerscope.target.writer import PacketWriter as PacketWriter
    from layerscope.trace.load import load as load
    from layerscope.trace.model import Problem as Problem
    from layerscope.trace.model import Trace as Trace
    from layerscope.trace.readers.armnn.pipe.tables import Records as Records
    from layerscope.trace.readers.armnn.pipe.tables import read_records as read_records
    from layerscope.wire.decoder import StopPacket as StopPacket
    from layerscope.wire.decoder import TimelineDecoder as TimelineDecoder
    from layerscope.wire.handlers import CommandRegistry as CommandRegistry
    from layerscope.wire.handlers import PacketHandler as PacketHandler
    from layerscope.wire.model import TimelineListener as TimelineListener
    from layerscope.wire.records import Entity as Entity
    from layerscope.wire.records import Event as Event
    from layerscope.wire.records import EventClass as EventClass
    from layerscope.wire.records import Label as Label
    from layerscope.wire.records import Relationship as Relationship
    from layerscope.wire.records import RelationshipType as RelationshipType

__version__ = "0.2.0.dev0"

# Loaded on first use, so that a profiled program never pays for NumPy or Polars.
_HOMES = {
    "InputError": "errors",
    "LayerscopeError": "errors",
    "DecodeError": "errors",
    "load": "trace.load",
    "read_records": "trace.readers.armnn.pipe.tables",
    "Records": "trace.readers.armnn.pipe.tables",
    "Trace": "trace.model",
    "Problem": "trace.model",
    "explain": "analysis.explanation",
    "GivenLimits": "analysis.limits",
    "summarise": "analysis.summary",
    "Summary": "analysis.summary",
    "compare": "analysis.diff",
    "Comparison": "analysis.diff",
    "gate": "analysis.diff",
    "to_html": "reporters.notebook",
    "view": "reporters.notebook",
    "Profiler": "target.profiler",
    "TimelineDecoder": "wire.decoder",
    "StopPacket": "wire.decoder",
    "TimelineListener": "wire.model",
    "PacketHandler": "wire.handlers",
    "CommandRegistry": "wire.handlers",
    "replay": "host.replay",
    "Entity": "wire.records",
    "Event": "wire.records",
    "EventClass": "wire.records",
    "Label": "wire.records",
    "Relationship": "wire.records",
    "RelationshipType": "wire.records",
    "export": "reporters.export",
    "run_model": "run.runner",
    "calibrate": "run.calibration",
    "query": "sql",
    "batch": "fleet.update",
    "DataSet": "fleet.dataset",
    "Collector": "host.collector",
    "Plan": "host.plan",
    "CounterRegistry": "target.registry",
    "HandlerRunner": "target.handler_runner",
    "PacketWriter": "target.writer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"layerscope.{_HOMES[name]}"), name)
    return value


def __dir__() -> "list[str]":
    return __all__
