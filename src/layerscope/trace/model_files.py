"""Decides which model file belongs to which network of a run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import Problem, ProblemKind, Process, Trace
from layerscope.trace.model_facts import ModelFit, with_model
from layerscope.trace.runtime import Runtime

RuntimeOf = Callable[[Process], Runtime]


def is_model(trace: Trace) -> bool:
    return trace.metadata.runtime == "models"


def run_identity(run: Trace) -> str:
    """The same only for the same run, so that the facts kept for an earlier one are never used."""
    return f"pid {run.metadata.pid}, first inference at {run.inferences['start_ns'].min()!s} ns"


def join_models(traces: Sequence[Trace], runtime_of: RuntimeOf, must_fit: bool) -> list[Trace]:
    """Gives each network the facts of the one model that fits it. Without any run, the models stand alone.

    With `must_fit`, a model that fits no network is an error. Otherwise it is only a candidate.
    """
    runs = [trace for trace in traces if not is_model(trace)]
    if not runs or len(runs) == len(traces):
        return list(traces)
    # Kept facts have the identity of their run as their `info`.
    kept = [trace for trace in traces if is_model(trace) and trace.metadata.info]
    given = [trace for trace in traces if is_model(trace) and not trace.metadata.info]
    errors: list[list[ModelMismatchError]] = [[] for _ in given]
    joined = []
    for run in runs:
        fits = [place(run, model, runtime_of, own) for model, own in zip(given, errors, strict=True)]
        if any(fits):
            joined.append(_with_those_that_fit_alone(run, given, fits))
            continue
        for model in kept:
            if model.metadata.info == run_identity(run):
                run = with_model(run, model, place(run, model, runtime_of, []))
        if given and run.networks.height and not run.networks["model"].count():
            run = _with_problem(run, ProblemKind.OTHER_MODEL, f"{errors[0][-1]}.")
        joined.append(run)
    networks = sum(run.networks.height for run in runs)
    for own in errors:
        if must_fit and own and len(own) == networks:
            raise own[0]
    return joined


def place(
    run: Trace, model: Trace, runtime_of: RuntimeOf, errors: list[ModelMismatchError]
) -> dict[int, ModelFit]:
    """Returns the networks that the model fits, and adds the reason to `errors` for each other one."""
    fits = {}
    for network, number in run.networks.select("network", "process").rows():
        process = run.processes[number]
        place_in_model = runtime_of(process).model_joins.get(model.metadata.format)
        try:
            if place_in_model is None:
                raise ModelMismatchError(
                    f"its runtime, {process.runtime}, runs no .{model.metadata.format} models"
                )
            fits[network] = place_in_model(run, network, model)
        except ModelMismatchError as error:
            errors.append(
                ModelMismatchError(f"{model.metadata.source} is not the model of {process.source}: {error}")
            )
    return fits


def _with_those_that_fit_alone(run: Trace, models: list[Trace], fits: list[dict[int, ModelFit]]) -> Trace:
    """Names cannot tell a model from its quantised form, so a network that two models fit gets neither."""
    rivals = set()
    for model, own in zip(models, fits, strict=True):
        alone = {}
        for network, fit in own.items():
            if all(other.get(network, fit) == fit for other in fits):
                alone[network] = fit
            else:
                rivals.add(os.path.basename(model.metadata.source))
        run = with_model(run, model, alone) if alone else run
    if not rivals:
        return run
    message = f"{' and '.join(sorted(rivals))} each fit the run. Give only the right one."
    return _with_problem(run, ProblemKind.JOIN, message)


def _with_problem(run: Trace, kind: ProblemKind, message: str) -> Trace:
    return replace(run, problems=(*run.problems, Problem(kind, message)))
