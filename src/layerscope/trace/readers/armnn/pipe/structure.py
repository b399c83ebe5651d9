"""Networks, their layers and connections, and the layer that each workload belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Problem, ProblemKind, Role, Timing, table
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
from layerscope.trace.readers.armnn.pipe.runs import Runs
from layerscope.trace.readers.armnn.runtime import GPU_BACKENDS
from layerscope.wire.labels import WellKnown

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


class StreamStructure:
    """`network_of` and `layer_of` give the id for each row of the graph that is a network, or a workload."""

    def __init__(self, graph: Graph, runs: Runs) -> None:
        network_rows = _network_rows(graph, runs.inference_rows)
        self.network_of = np.full(len(graph), NONE, np.int32)
        self.network_of[network_rows] = np.arange(len(network_rows))
        guids, names = graph.guid[network_rows].view(np.uint64), graph.texts(graph[NAME][network_rows])
        self.networks = table("networks", {"guid": guids, "name": names}, process=0)

        self._graph, self._layers = graph, _Layers(graph.layer_links, self.network_of)
        self.layer_of = self._layers.first_of_row[graph[PARENT]]
        self.layer_of[runs.inference_rows] = NONE
        ran_in = self.network_of[runs.network_run].astype(np.int64)
        if self._layers.are_shared:
            ran = np.flatnonzero(ran_in >= 0)
            self.layer_of[ran] = self._layers.find(ran_in[ran], graph[PARENT][ran])
        self._backend_of = graph[BACKEND].copy()

        # A late activation's replay gives its network no start. Nor did old releases, ever.
        late = set(np.flatnonzero(graph[START][network_rows] == NONE).tolist())
        self.replayed = late | self._layers.described_again
        self.described_again = bool(self._layers.described_again)
        self.unknown: dict[int, Problem] = {}  # of the networks whose replay cannot be undone
        if len(graph.replayed_links.order):
            self._undo_replay()
        if cut_short := late.intersection(ran_in[(self.layer_of < 0) & (runs.run_counts > 0)].tolist()):
            self._forget_first_layers(cut_short, runs)

        self.connections = _connections(graph, self._layers)
        self.layers, self.layer_columns = self._layer_table(runs.run_counts)

    def _undo_replay(self) -> None:
        """Corrects the workloads that a replay put under every layer, each time with that layer's backend."""
        layers, replayed = self._layers, self._graph.replayed_links
        layer = layers.being_described(replayed.order, replayed.head)
        network = np.append(layers.network, NONE)[layer]
        columns = {"order": replayed.order, "parent": replayed.head, "workload": replayed.tail}
        # A parent whose own description is lost still takes its turn, so that the others keep theirs.
        any_network = pl.col("network").max().over("workload")
        backends = pl.LazyFrame(self._graph.replayed_backends).sort("order")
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
                # The first description is a replay too. A layer with all links shows the workloads' order.
                # Each of a layer's links comes with its backend, so a few lost ones cannot mislead.
                parents = stated.group_by("parent", maintain_order=True).agg(
                    "workload", pl.col("layer").first(), pl.col("backend").drop_nulls().mode().min()
                )
                complete = parents.filter(pl.col("workload").list.len() == chosen.height)
                if parents.height != chosen.height or complete.is_empty():
                    self._give_up(number, parents.height, chosen["workload"].to_numpy())
                    continue
                chosen = parents.with_columns(complete["workload"][0].alias("workload"))
            workloads = chosen["workload"].to_numpy()
            self.layer_of[workloads] = chosen["layer"].to_numpy()
            self._backend_of[workloads] = chosen["backend"].fill_null(NONE).to_numpy()

    def _forget_first_layers(self, cut_short: set[int], runs: Runs) -> None:
        """A replay that stops within its first layer shows no second parents.

        That layer seems to run many times in an inference, and the output's workloads belong to no layer.
        """
        layers, of_inferences = self._layers, self.network_of[self._graph[RUNS][runs.inference_rows]]
        inferences = np.bincount(of_inferences[of_inferences != NONE], minlength=self.networks.height)
        runs_too_often = layers.runs(self.layer_of, runs.run_counts) > 1.5 * inferences[layers.network]
        for layer in np.flatnonzero(runs_too_often).tolist():
            if (network := int(layers.network[layer])) in cut_short:
                self._give_up(network, 1, np.flatnonzero(self.layer_of == layer))

    def _give_up(self, network: int, layers: int, workloads: Ints) -> None:
        self.layer_of[workloads] = NONE
        message = (
            f"The structure is incomplete: the timeline came on late and described only {layers:,} layers "
            f"for {len(workloads):,} workloads, so their attribution is unknown. The inference times are "
            "still right. Switch the timeline on before the network loads."
        )
        self.unknown[network] = Problem(ProblemKind.INCOMPLETE_STRUCTURE, message, network=network)

    def _layer_table(self, run_counts: Ints) -> tuple[pl.DataFrame, LayerColumns]:
        graph, layers, layer_of = self._graph, self._layers, self.layer_of
        # The workloads are in reverse, so that each layer's first one is written last.
        count, workloads = len(layers.row), np.flatnonzero(layer_of >= 0)[::-1]
        first_workload, backend = np.full((2, count), NONE)
        first_workload[layer_of[workloads]] = workloads
        with_backend = workloads[self._backend_of[workloads] != NONE]
        backend[layer_of[with_backend]] = self._backend_of[with_backend]
        names = [_UNKNOWN_NAME if name is None else name for name in graph.texts(graph[NAME][layers.row])]
        operators, backends = [infer_operator(name) for name in names], graph.texts(backend)

        # Inputs and outputs are the graph's ends. A constant of unknown name looks like an input, but it
        # keeps one workload, where an input gets a new one for each inference.
        feeds, is_fed = np.zeros((2, count), np.bool_)
        feeds[self.connections["producer"].to_numpy()] = True
        is_fed[self.connections["consumer"].to_numpy()] = True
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


def _network_rows(graph: Graph, inference_rows: Ints) -> Ints:
    """Returns the networks as they were described. Those without a description come last."""
    is_network = graph.is_a(WellKnown.NETWORK)
    is_network[graph[RUNS][inference_rows]] = True
    is_network[NONE] = False
    rows = np.concatenate([graph.layer_links.head, np.flatnonzero(is_network)], dtype=np.int64)
    return rows[first_of_each(rows)]


def _connections(graph: Graph, layers: _Layers) -> pl.DataFrame:
    consumer = layers.being_described(graph.connections.order, graph.connections.tail)
    network = np.append(layers.network, NONE)[consumer]
    producer = layers.find(network, graph.connections.head)
    known = np.flatnonzero((consumer >= 0) & (producer >= 0))
    kept = known[first_of_each(producer[known] * len(layers.row) + consumer[known])]
    columns = {"network": network[kept], "producer": producer[kept], "consumer": consumer[kept]}
    return table("connections", columns)


def _are(texts: Sequence[str | None], wanted: str | None) -> Mask:
    return np.array([text == wanted for text in texts], np.bool_)
