"""Gives the layers of a run the facts of their model file. Its runtime says which layer is which."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import Problem, ProblemKind, Trace, table_of_rows

Row = dict[str, Any]
SHAPE_DEPENDENT = ("input_shapes", "output_shapes", "macs", "activation_bytes")
SIZE_COLUMNS = ("data_type", "weight_bytes", *SHAPE_DEPENDENT)
_RESIZED = "The run's inputs have other shapes than the model states, so the MACs are unknown."


class ModelFit(NamedTuple):
    """Where the layers of one network are in a model."""

    facts: Mapping[int, Row]  # new values of some columns, for rows of the run's layers
    connections: Sequence[tuple[int, int]] = ()
    problem: str | None = None  # what could not be placed
    fits_any_shape: bool = False  # the facts follow from the run's own shapes, and not from the model's
    name: str | None = None  # for a network that has none


def layers_of(trace: Trace, network: int) -> list[Row]:
    return trace.layers.filter(pl.col("network") == network).to_dicts()


def facts_of(operator: Row) -> Row:
    """The facts for the one layer that does all of an operator's work."""
    return {column: operator[column] for column in ("operator", "model_index", *SIZE_COLUMNS)}


def first_difference(layer: Row, index: int, operators: Sequence[Row]) -> ModelMismatchError:
    found = f"the model has only {len(operators):,} operators"
    if index < len(operators):
        found = f"operator {index} of the model is {operators[index]['operator']}"
    return ModelMismatchError(f"the run has the layer {layer['name']}, but {found}")


def connections_through(model: Trace, layer_of: Mapping[int, int]) -> list[tuple[int, int]]:
    """Connects a run's layers as the model connects their operators. `layer_of` is by row of the model.

    An operator that has no layer, because the runtime fused or removed it, passes its inputs on.
    """
    sources: dict[int, set[int]] = {}
    pairs: set[tuple[int, int]] = set()
    # A model lists each operator after those that feed it.
    for producer, consumer in model.connections.select("producer", "consumer").sort("consumer").rows():
        feeding = {layer_of[producer]} if producer in layer_of else sources.get(producer, set())
        if consumer in layer_of:
            pairs.update((each, layer_of[consumer]) for each in feeding if each != layer_of[consumer])
        else:
            sources.setdefault(consumer, set()).update(feeding)
    return sorted(pairs)


def with_model(run: Trace, model: Trace, fits: Mapping[int, ModelFit]) -> Trace:
    """`fits` is by network. Connections that the run itself recorded stand."""
    layers, networks = run.layers.to_dicts(), run.networks.to_dicts()
    connections, problems = [], list(run.problems)
    for network, fit in fits.items():
        networks[network]["model"] = model.metadata.source
        networks[network]["name"] = networks[network]["name"] or fit.name
        messages = [fit.problem] if fit.problem else []
        left_out: Sequence[str] = ()
        if not fit.fits_any_shape and _is_resized(run, network, model):
            left_out = SHAPE_DEPENDENT
            messages.append(_RESIZED)
        for layer, facts in fit.facts.items():
            layers[layer] |= {key: facts[key] for key in facts.keys() - left_out if facts[key] is not None}
        if fit.connections and network not in run.connections["network"]:
            connections += [{"network": network, "producer": a, "consumer": b} for a, b in fit.connections]
        process = networks[network]["process"]
        problems += [Problem(ProblemKind.JOIN, message, None, process, network) for message in messages]
    return replace(
        run,
        layers=table_of_rows("layers", layers),
        networks=table_of_rows("networks", networks),
        connections=pl.concat([run.connections, table_of_rows("connections", connections)]),
        problems=tuple(dict.fromkeys(problems)),
    )


def _is_resized(run: Trace, network: int, model: Trace) -> bool:
    columns = [each.filter(network=network)["input_shapes"] for each in (run.inferences, run.network_totals)]
    given = pl.concat(columns).drop_nulls().unique().to_list()
    if not given:
        return False
    stated = [shape for shapes in model.layers["input_shapes"].drop_nulls().to_list() for shape in shapes]
    return len(given) > 1 or any(shape not in stated for shapes in given for shape in shapes)
