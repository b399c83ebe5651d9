"""Links a profile's events: nodes to runs, subgraphs to their nodes, and GPU kernels to theirs.

An event is written when it ends, so it comes after all those that it encloses.
"""

from collections import defaultdict
from dataclasses import dataclass

from layerscope.trace.readers.onnxruntime.events import Event
from layerscope.trace.readers.onnxruntime.nodes import Node

_NODE_SUFFIX = "_kernel_time"
_GRAPH_RUNS = ("SequentialExecutor::Execute", "ParallelExecutor::Execute")
_PHASES = {"model_loading_uri": "load", "model_loading_array": "load", "session_initialization": "initialise"}


@dataclass(slots=True)
class Span:
    event: Event
    network: int
    thread: int
    start_ns: int
    duration_ns: int
    cost_ns: int
    parent: int | None = None
    layer: int = -1
    inference: int | None = None
    kernels_ns: int | None = None


class Linker:
    def __init__(self, events: list[Event]) -> None:
        self.network = 0
        self.threads: dict[int, int] = {}
        self.spans: list[Span] = []
        self.inferences: list[tuple[int, int, int, int]] = []  # network, thread, start, duration
        self.kernels: list[tuple[int, str, int]] = []  # span, name, duration
        self.phases: list[tuple[int, str, int, int, int]] = []  # process, name, depth, start, duration
        self._callers = {event.tid for event in events if event.name == "model_run"}
        # By thread: the spans that wait for their run to end, and those of them that have no parent yet.
        # In parallel mode, nodes also run on a pool's threads, which never start a run. Those are None.
        self._unclaimed: dict[int | None, list[Span]] = defaultdict(list)
        self._outermost: dict[int, list[Span]] = defaultdict(list)
        self._ended_a_graph: set[int] = set()
        self._latest_span: dict[str | None, int] = {}
        for event in events:
            self._add(event, round(event.ts * 1000), round(event.dur * 1000))
        self.nodes = _identify_nodes(self.spans)

    def _add(self, event: Event, start_ns: int, duration_ns: int) -> None:
        if event.cat == "Kernel":
            if (index := self._latest_span.get(event.args.parent_name)) is not None:
                self.kernels.append((index, event.name, duration_ns))
                self.spans[index].kernels_ns = min((self.spans[index].kernels_ns or 0) + duration_ns, 1 << 62)
        elif event.name.endswith(_NODE_SUFFIX):
            self._add_node(event, start_ns, duration_ns)
        elif event.name in _GRAPH_RUNS:
            self._ended_a_graph.add(event.tid)
        elif event.name == "model_run":
            self._add_run(event.tid, start_ns, duration_ns)
        elif event.cat == "Session":
            if (
                event.name.startswith("model_loading")
                and self.spans
                and self.spans[-1].network == self.network
            ):
                self.network += 1  # files joined with cat
                self._unclaimed.clear()
                self._outermost.clear()
            self.phases.append((0, _PHASES.get(event.name, event.name), 0, start_ns, duration_ns))

    def _add_node(self, event: Event, start_ns: int, duration_ns: int) -> None:
        thread = self.threads.setdefault(event.tid, len(self.threads))
        span = Span(event, self.network, thread, start_ns, duration_ns, duration_ns)
        outermost = self._outermost[event.tid]
        if event.tid in self._ended_a_graph:  # an If, a Loop or the like has run a subgraph
            self._ended_a_graph.remove(event.tid)
            while outermost and outermost[-1].start_ns >= start_ns:
                inner = outermost.pop()
                inner.parent = len(self.spans)
                span.cost_ns = max(0, span.cost_ns - inner.duration_ns)
        outermost.append(span)
        self._unclaimed[event.tid if event.tid in self._callers else None].append(span)
        self._latest_span[event.name] = len(self.spans)
        self.spans.append(span)

    def _add_run(self, tid: int, start_ns: int, duration_ns: int) -> None:
        self._ended_a_graph.discard(tid)
        self._outermost.pop(tid, None)
        for span in self._unclaimed.pop(tid, []) + self._unclaimed.pop(None, []):
            if span.start_ns >= start_ns:
                span.inference = len(self.inferences)
        self.inferences.append(
            (self.network, self.threads.setdefault(tid, len(self.threads)), start_ns, duration_ns)
        )


def _identify_nodes(spans: list[Span]) -> list[Node]:
    """Gives each span its layer. Names and indices are unique only within a graph, so parents go first."""
    nodes: dict[object, Node] = {}
    for innermost in spans:
        chain = [innermost]
        while (above := chain[-1].parent) is not None and spans[above].layer < 0:
            chain.append(spans[above])
        for span in reversed(chain):
            name, arguments = span.event.name, span.event.args
            parent = None if span.parent is None else spans[span.parent].layer
            key = span.network, parent, name, arguments.node_index, arguments.op_name
            if (node := nodes.get(key)) is None:
                node = Node(len(nodes), span.network, name.removesuffix(_NODE_SUFFIX), arguments, parent)
                nodes[key] = node
            elif arguments.input_type_shape != node.arguments.input_type_shape:
                node.shapes_vary = True
            node.has_kernels |= span.kernels_ns is not None
            span.layer = node.layer
    return list(nodes.values())
