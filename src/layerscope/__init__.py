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
_NAMES_IN = {
    "analysis.diff": ["Comparison", "compare", "gate"],
    "analysis.explanation": ["explain"],
    "analysis.limits": ["GivenLimits"],
    "analysis.summary": ["Summary", "summarise"],
    "errors": ["DecodeError", "InputError", "LayerscopeError"],
    "fleet.dataset": ["DataSet"],
    "fleet.update": ["batch"],
    "host.collector": ["Collector"],
    "host.plan": ["Plan"],
    "host.replay": ["replay"],
    "reporters.export": ["export"],
    "reporters.notebook": ["to_html", "view"],
    "run.calibration": ["calibrate"],
    "run.runner": ["run_model"],
    "sql": ["query"],
    "target.handler_runner": ["HandlerRunner"],
    "target.profiler": ["Profiler"],
    "target.registry": ["CounterRegistry"],
    "target.writer": ["PacketWriter"],
    "trace.load": ["load"],
    "trace.model": ["Problem", "Trace"],
    "trace.readers.armnn.pipe.tables": ["Records", "read_records"],
    "wire.decoder": ["StopPacket", "TimelineDecoder"],
    "wire.handlers": ["CommandRegistry", "PacketHandler"],
    "wire.model": ["TimelineListener"],
    "wire.records": ["Entity", "Event", "EventClass", "Label", "Relationship", "RelationshipType"],
}
_HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"layerscope.{_HOMES[name]}"), name)
    return value


def __dir__() -> "list[str]":
    return __all__
