"""Decides which model file belongs to which network of a run."""

import os
from collections.abc import Callable, Sequence

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import Problem, ProblemKind, Process, Trace
from layerscope.trace.model_facts import ModelFit, with_model
from layerscope.trace.runtime import Runtime

RuntimeOf = Callable[[Process], Runtime]
Fits = dict[int, ModelFit]  # by network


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
    # For each run and each model, the networks that it fits and why it does not fit the others.
    attempts = [[fit_model(run, model, runtime_of) for model in given] for run in runs]
    for of_model in zip(*attempts, strict=True):
        reasons = [reason for _, of_run in of_model for reason in of_run]
        if must_fit and reasons and not any(fits for fits, _ in of_model):
            raise ModelMismatchError(reasons[0])
    joined = []
    for run, of_run in zip(runs, attempts, strict=True):
        if any(fits for fits, _ in of_run):
            joined.append(_with_given_models(run, given, [fits for fits, _ in of_run]))
            continue
        for model in kept:
            if model.metadata.info == run_identity(run):
                run = with_model(run, model, fit_model(run, model, runtime_of)[0])
        if given and run.networks.height and not run.networks["model"].count():
            _, reasons = of_run[0]
            run = run.with_problems(Problem(ProblemKind.OTHER_MODEL, f"{reasons[-1]}."))
        joined.append(run)
    return joined


def fit_model(run: Trace, model: Trace, runtime_of: RuntimeOf) -> tuple[Fits, list[str]]:
    """Returns the networks that the model fits, and the reason for each other one."""
    fits, reasons = {}, []
    source, kind = model.metadata.source, model.metadata.format
    for network, number in run.networks.select("network", "process").rows():
        process = run.processes[number]
        joins = runtime_of(process).model_joins
        try:
            if kind not in joins:
                raise ModelMismatchError(f"its runtime, {process.runtime}, runs no .{kind} models")
            fits[network] = joins[kind](run, network, model)
        except ModelMismatchError as error:
            reasons.append(f"{source} is not the model of {process.source}: {error}")
    return fits, reasons


def _with_given_models(run: Trace, models: list[Trace], fits: list[Fits]) -> Trace:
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
    return run.with_problems(Problem(ProblemKind.JOIN, message))
