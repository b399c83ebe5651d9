"""Links a profile's events: nodes to runs, subgraphs to their nodes, and GPU kernels to theirs."""

from collections import defaultdict
from dataclasses import dataclass, field

from layerscope.trace.onnxruntime.events import Event
from layerscope.trace.onnxruntime.nodes import Node

_NODE_SUFFIX = "_kernel_time"
_GRAPH_RUNS = ("SequentialExecutor::Execute", "ParallelExecutor::Execute")
_PHASES = {"model_loading_uri": "load", "model_loading_array": "load", "session_initialization": "initialise"}


@dataclass(slots=True)
class Span:
    node: Node
    thread: int
    start_ns: int
    duration_ns: int
    cost_ns: int
    inference: int | None = None
    kernels_ns: int = 0


@dataclass
class _Session:
    """What links one session's events. Each comes after those that it encloses."""

    network: int
    nodes: dict[object, Node] = field(default_factory=dict)
    unclaimed: dict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))  # by thread
    ended_graph: dict[int, bool] = field(default_factory=dict)
    latest_span: dict[str, int] = field(default_factory=dict)


class Linker:
    def __init__(self, events: list[Event]) -> None:
        self._callers = {event.tid for event in events if event.name == "model_run"}
        self.sessions = [_Session(0)]
        self.threads: dict[int, int] = {}
        self.nodes: list[Node] = []
        self.spans: list[Span] = []
        self.inferences: list[tuple[int, int, int, int]] = []
        self.kernels: list[tuple[int, str, int]] = []
        self.phases: list[tuple[int, str, int, int, int]] = []
        for event in events:
            self._add(event)

    def _add(self, event: Event) -> None:
        session = self.sessions[-1]
        start_ns, duration_ns = round(event.ts * 1000), round(event.dur * 1000)
        if event.cat == "Node":
            if event.name.endswith(_NODE_SUFFIX):
                self._add_node(session, event, start_ns, duration_ns)
        elif event.cat == "Kernel":
            if (span := session.latest_span.get(event.args.parent_name or "")) is not None:
                self.kernels.append((span, event.name, duration_ns))
                self.spans[span].kernels_ns += duration_ns
                self.spans[span].node.has_kernels = True
        elif event.name in _GRAPH_RUNS:
            session.ended_graph[event.tid] = True
        elif event.name == "model_run":
            self._add_run(session, event.tid, start_ns, duration_ns)
        elif event.cat == "Session":
            if event.name.startswith("model_loading") and session.nodes:  # files joined with cat
                self.sessions.append(_Session(len(self.sessions)))
            self.phases.append((0, _PHASES.get(event.name, event.name), 0, start_ns, duration_ns))

    def _add_node(self, session: _Session, event: Event, start_ns: int, duration_ns: int) -> None:
        arguments = event.args
        key = event.name, arguments.node_index, arguments.op_name
        node = session.nodes.get(key)
        if node is None:
            name = event.name.removesuffix(_NODE_SUFFIX)
            node = session.nodes[key] = Node(len(self.nodes), session.network, name, arguments)
            self.nodes.append(node)
        elif arguments.input_type_shape != node.arguments.input_type_shape:
            node.shapes_vary = True
        thread = self.threads.setdefault(event.tid, len(self.threads))
        span = Span(node, thread, start_ns, duration_ns, duration_ns)
        unclaimed = session.unclaimed[event.tid]
        if session.ended_graph.pop(event.tid, False):  # an If, a Loop or the like has run a subgraph
            for inner in reversed(unclaimed):
                if inner.start_ns < start_ns:
                    break
                if inner.node is not node and inner.node.parent in (None, node.layer):
                    inner.node.parent = node.layer
                    span.cost_ns = max(0, span.cost_ns - inner.duration_ns)
        unclaimed.append(span)
        session.latest_span[event.name] = len(self.spans)
        self.spans.append(span)

    def _add_run(self, session: _Session, tid: int, start_ns: int, duration_ns: int) -> None:
        thread = self.threads.setdefault(tid, len(self.threads))
        session.ended_graph.pop(tid, None)
        # In parallel mode, nodes also run on a pool's threads, which never start a run themselves.
        for other, spans in session.unclaimed.items():
            while (other == tid or other not in self._callers) and spans and spans[-1].start_ns >= start_ns:
                spans.pop().inference = len(self.inferences)
        self.inferences.append((session.network, thread, start_ns, duration_ns))
