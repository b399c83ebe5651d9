"""Networks, their layers and connections, and the layer that each workload belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Role, Timing, table
from layerscope.trace.operators import role_of
from layerscope.trace.readers.armnn.names import infer_operator
from layerscope.trace.readers.armnn.pipe.arrays import (
    NONE,
    Ints,
    Mask,
    Rows,
    first_of_each,
    look_up,
    null_where,
)
from layerscope.trace.readers.armnn.pipe.graph import Graph, Links
from layerscope.trace.readers.armnn.pipe.link import BACKEND, NAME, PARENT, RUNS, START
from layerscope.trace.readers.armnn.runtime import GPU_BACKENDS
from layerscope.wire.labels import WellKnown
from layerscope.wire.records import RelationshipType

_UNKNOWN_NAME = "<unknown>"


class LayerColumns(NamedTuple):
    """What the search for lost data needs to know of each layer."""

    network: Ints
    runs: Ints  # its executions
    is_input: Mask
    is_constant: Mask
    is_fixed: Mask  # it keeps one workload, unlike an input or an output
    is_idle_output: Mask
    has_inputs: Mask
    is_unlabelled: Mask  # it has no name or no backend, though other layers do


class StreamStructure(NamedTuple):
    networks: pl.DataFrame
    layers: pl.DataFrame
    connections: pl.DataFrame
    layer_columns: LayerColumns
    network_of: Rows  # for each row of the graph that is a network
    layer_of: Rows  # for each row of the graph that is a workload
    replayed: set[int]  # networks that a late activation described
    described_again: bool
    unknown: dict[int, tuple[int, int]]  # networks whose replay cannot be undone: their layers and workloads
    lost_runs: int  # workloads that were made for one inference, of which nothing else arrived
    undeclared: int  # relationships whose attribute is no known label, if that leaves no network


class _Layers:
    """Two networks optimised from one model share layer GUIDs, so a layer is a network and a GUID."""

    def __init__(self, links: Links, network_of: Rows) -> None:
        self._links, self._stride = links, len(network_of)
        networks = network_of[links.head].astype(np.int64)
        firsts = first_of_each(networks * self._stride + links.tail)
        firsts = firsts[np.argsort(networks[firsts], kind="stable")]
        self.network, self.row = networks[firsts], links.tail[firsts]
        self.described_again = set(np.delete(networks, firsts).tolist())
        self.are_shared = len(np.unique(self.row)) < len(self.row)
        self._layer_of_link = self.find(networks, links.tail)
        self.first_of_row = np.full(self._stride, NONE, np.int32)
        self.first_of_row[links.tail[::-1]] = self._layer_of_link[::-1]

    def find(self, networks: Ints, rows: Ints | Rows) -> Ints:
        wanted = np.where(rows == NONE, NONE, networks * self._stride + rows)
        return look_up(wanted, self.network * self._stride + self.row, np.arange(len(self.row)))

    def runs(self, layer_of: Rows, run_counts: Ints) -> Ints:
        """Adds up the executions of each layer's workloads."""
        workloads = np.flatnonzero(layer_of >= 0)
        return np.bincount(layer_of[workloads], run_counts[workloads], len(self.row)).astype(np.int64)

    def being_described(self, order: Ints, rows: Rows) -> Ints:
        """Returns the layers that the rows meant at those points of the stream."""
        if not self.are_shared:
            return self.first_of_row[rows].astype(np.int64)
        asked = pl.DataFrame({"order": order, "row": rows})
        described = pl.DataFrame(
            {"order": self._links.order, "row": self._links.tail, "layer": self._layer_of_link}
        )
        found = asked.join_asof(described, on="order", by="row", check_sortedness=False)
        return found["layer"].fill_null(NONE).to_numpy()


def build_structure(
    graph: Graph, inference_rows: Ints, network_run: Rows, run_counts: Ints
) -> StreamStructure:
    """For each workload that ran, `network_run` is the row of its network and `run_counts` how often."""
    network_rows = _network_rows(graph, inference_rows)
    network_of = np.full(len(graph), NONE, np.int32)
    network_of[network_rows] = np.arange(len(network_rows))

    layers = _Layers(graph.layer_links, network_of)
    layer_of = layers.first_of_row[graph[PARENT]]
    layer_of[inference_rows] = NONE
    if layers.are_shared:
        ran = np.flatnonzero(network_of[network_run] >= 0)
        layer_of[ran] = layers.find(network_of[network_run[ran]].astype(np.int64), graph[PARENT][ran])

    backend_of = graph[BACKEND].copy()
    # A replay gives its network no start. Nor did old releases, ever.
    late = set(np.flatnonzero(graph[START][network_rows] == NONE).tolist())
    unknown = _undo_replay(graph, layers, layer_of, backend_of)

    # A replay that stops within its first layer shows no second parents. That layer then seems to run
    # many times in an inference, and the output's workloads belong to a layer that nobody described.
    if cut_short := late.intersection(network_of[network_run[(layer_of < 0) & (run_counts > 0)]].tolist()):
        inferences = np.bincount(network_of[graph[RUNS][inference_rows]] + 1, minlength=len(network_rows) + 1)
        runs_too_often = layers.runs(layer_of, run_counts) > 1.5 * inferences[layers.network + 1]
        for layer in np.flatnonzero(runs_too_often).tolist():
            if (network := int(layers.network[layer])) in cut_short:
                unknown[network] = 1, int(np.count_nonzero(layer_of == layer))
                layer_of[layer_of == layer] = NONE

    connections = _connections(graph, layers)
    frame, columns = _layer_table(graph, layers, layer_of, backend_of, connections, run_counts)
    workloads = np.flatnonzero(layer_of >= 0)
    networks = {
        "guid": graph.guid[network_rows].view(np.uint64),
        "name": graph.texts(graph[NAME][network_rows]),
    }
    return StreamStructure(
        table("networks", networks, process=0),
        frame,
        connections,
        columns,
        network_of,
        layer_of,
        replayed=late | layers.described_again,
        described_again=bool(layers.described_again),
        unknown=unknown,
        lost_runs=_lost_runs(columns, layer_of[workloads], graph.guid[workloads], run_counts[workloads] > 0),
        undeclared=0 if len(network_rows) else _count_undeclared(graph),
    )


def _count_undeclared(graph: Graph) -> int:
    """The usual GUIDs replace lost well-known labels, but other platforms have others."""
    stated = graph.other_links.filter(pl.col("type") != RelationshipType.EXECUTION.value)["attribute"]
    return int((~stated.is_in([0, *graph.words.values(), *graph.labels])).sum())


def _lost_runs(layers: LayerColumns, layer: Rows, guids: Ints, ran: Mask) -> int:
    """An input's workload is made just before it runs, so an idle one before a later run shows a loss."""
    if ran.all():
        return 0
    last_run = np.full(len(layers.network), NONE)
    np.maximum.at(last_run, layer[ran], guids[ran])
    lost = np.bincount(layer[~ran & (guids < last_run[layer])], minlength=len(last_run))
    # One lost inference shows at each input of its network.
    of_networks = np.zeros(layers.network.max(initial=0) + 1, np.int64)
    np.maximum.at(of_networks, layers.network[layers.is_input], lost[layers.is_input])
    return int(of_networks.sum())


def _network_rows(graph: Graph, inference_rows: Ints) -> Ints:
    """Returns the networks as they were described. Those without a description come last."""
    is_network = graph.is_a(WellKnown.NETWORK)
    is_network[graph[RUNS][inference_rows]] = True
    is_network[NONE] = False
    rows = np.concatenate([graph.layer_links.head, np.flatnonzero(is_network)], dtype=np.int64)
    return rows[first_of_each(rows)]


def _undo_replay(
    graph: Graph, layers: _Layers, layer_of: Rows, backend_of: Ints
) -> dict[int, tuple[int, int]]:
    """Corrects the workloads that a replay put under every layer, each time with that layer's backend.

    Returns the networks where that cannot be done, with their numbers of such layers and workloads.
    """
    replayed, unknown = graph.replayed_links, {}
    if not len(replayed.order):
        return {}
    layer = layers.being_described(replayed.order, replayed.head)
    network = np.append(layers.network, NONE)[layer]
    columns = {"order": replayed.order, "parent": replayed.head, "workload": replayed.tail}
    # A parent whose own description is lost still takes its turn, so that the others keep theirs.
    any_network = pl.col("network").max().over("workload")
    backends = pl.LazyFrame(graph.replayed_backends).sort("order")
    links = (
        pl.LazyFrame(columns | {"layer": layer, "network": network})
        .with_columns(network=pl.when(pl.col("layer") >= 0).then("network").otherwise(any_network))
        .join_asof(backends, on="order", by="workload", check_sortedness=False)
        .unique(["network", "parent", "workload"], keep="first", maintain_order=True)
        # The same parent twice is a packet that came twice, or the replay of a network of one layer.
        .filter(pl.col("network") >= 0, pl.len().over("workload") > 1)
        .collect()
    )
    for (number,), stated in links.partition_by("network", as_dict=True).items():
        chosen = stated.unique("workload", keep="first", maintain_order=True)
        if not chosen["parent"].is_unique().all():
            # The first description is itself a replay. A layer that lost no link shows the workloads' order.
            # Each of a layer's links comes with its backend, so a few lost ones cannot mislead.
            parents = stated.group_by("parent", maintain_order=True).agg(
                "workload", pl.col("layer").first(), pl.col("backend").drop_nulls().mode().min()
            )
            complete = parents.filter(pl.col("workload").list.len() == chosen.height)
            if parents.height != chosen.height or complete.is_empty():
                layer_of[chosen["workload"].to_numpy()] = NONE
                unknown[number] = parents.height, chosen.height
                continue
            chosen = parents.with_columns(complete["workload"][0].alias("workload"))
        layer_of[chosen["workload"].to_numpy()] = chosen["layer"].to_numpy()
        backend_of[chosen["workload"].to_numpy()] = chosen["backend"].fill_null(NONE).to_numpy()
    return unknown


def _connections(graph: Graph, layers: _Layers) -> pl.DataFrame:
    consumer = layers.being_described(graph.connections.order, graph.connections.tail)
    network = np.append(layers.network, NONE)[consumer]
    producer = layers.find(network, graph.connections.head)
    known = np.flatnonzero((consumer >= 0) & (producer >= 0))
    kept = known[first_of_each(producer[known] * len(layers.row) + consumer[known])]
    columns = {"network": network[kept], "producer": producer[kept], "consumer": consumer[kept]}
    return table("connections", columns)


def _layer_table(
    graph: Graph,
    layers: _Layers,
    layer_of: Rows,
    backend_of: Ints,
    connections: pl.DataFrame,
    run_counts: Ints,
) -> tuple[pl.DataFrame, LayerColumns]:
    # The workloads are in reverse, so that each layer's first one is written last.
    count, workloads = len(layers.row), np.flatnonzero(layer_of >= 0)[::-1]
    first_workload, backend = np.full((2, count), NONE)
    first_workload[layer_of[workloads]] = workloads
    with_backend = workloads[backend_of[workloads] != NONE]
    backend[layer_of[with_backend]] = backend_of[with_backend]
    names = [_UNKNOWN_NAME if name is None else name for name in graph.texts(graph[NAME][layers.row])]
    operators, backends = [infer_operator(name) for name in names], graph.texts(backend)

    # Inputs and outputs are the graph's ends. A constant of unknown name looks like an input, but it
    # keeps one workload, where an input gets a new one for each inference.
    feeds, is_fed = np.zeros((2, count), np.bool_)
    feeds[connections["producer"].to_numpy()] = is_fed[connections["consumer"].to_numpy()] = True
    may_be_end = _are(operators, None) & (run_counts[first_workload] <= 1)
    roles = np.array([role_of(operator).value for operator in operators], object)
    roles[may_be_end & feeds & ~is_fed] = Role.INPUT.value
    roles[may_be_end & is_fed & ~feeds] = Role.OUTPUT.value
    is_input, is_output = roles == Role.INPUT.value, roles == Role.OUTPUT.value

    has_workload = first_workload != NONE
    columns = {
        "network": layers.network,
        "guid": graph.guid[layers.row].view(np.uint64),
        "name": names,
        "operator": operators,
        "backend": backends,
        "role": roles.tolist(),
        "timing": [(Timing.QUEUE if each in GPU_BACKENDS else Timing.WALL).value for each in backends],
        "workload_guid": null_where(graph.guid[first_workload].view(np.uint64), ~has_workload),
    }
    no_name, no_backend = _are(names, _UNKNOWN_NAME), _are(backends, None) & has_workload
    return table("layers", columns), LayerColumns(
        network=layers.network,
        runs=layers.runs(layer_of, run_counts),
        is_input=is_input,
        is_constant=roles == Role.CONSTANT.value,
        is_fixed=has_workload & ~is_input & ~is_output,
        is_idle_output=is_output & ~has_workload,
        has_inputs=is_fed,
        is_unlabelled=(no_name & ~no_name.all()) | (no_backend & (has_workload & ~no_backend).any()),
    )


def _are(texts: Sequence[str | None], wanted: str | None) -> Mask:
    return np.array([text == wanted for text in texts], np.bool_)
