"""Makes one Trace of all the documents in a log. Each document describes one network."""

from collections.abc import Iterator
from typing import NamedTuple

from layerscope.errors import InputError
from layerscope.trace.model import Problem, ProblemKind, Process, Trace, table_of_rows
from layerscope.trace.readers.armnn.eventlog import console
from layerscope.trace.readers.armnn.eventlog.details import read_details
from layerscope.trace.readers.armnn.eventlog.documents import Document, read_documents
from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, UnreadableError, read_event
from layerscope.trace.readers.armnn.eventlog.keys import split_key
from layerscope.trace.readers.armnn.eventlog.network import read_workloads
from layerscope.trace.readers.armnn.eventlog.phases import Phase, measured_phases, with_logged_steps
from layerscope.trace.readers.armnn.eventlog.tables import Tables
from layerscope.trace.source import Data, OpenFile
from layerscope.trace.text import changed_names, cleaned, garbage_collector_paused


class _PrintedNetwork(NamedTuple):
    document: Document
    inference: TimedEvent


@garbage_collector_paused()
def read_event_log(file: OpenFile) -> Trace:
    problems: list[Problem] = []
    output: list[bytes] = []
    tables = Tables()
    phases: list[Phase] = []
    idle: list[Document] = []
    for document, inference in _without_repeats(_networks(cleaned(file.data), output, problems), problems):
        try:
            if inference.wall:
                phases += measured_phases(document, problems)
                _add_network(tables, document, inference, problems)
            elif document.damage:
                problems.append(_unused_document(document))
            else:
                idle.append(document)
        except UnreadableError as error:
            problems.append(_unused_document(document, error))
    if not tables.networks:
        raise InputError(f"{file.name}: {problems[0].message if problems else _why_no_inference(idle)}")

    printed = str(b"\n".join(output), "utf-8", "replace").replace("\xa0", " ")
    built = tables.build()
    phases = with_logged_steps(phases, console.start_up_steps(printed), built["inferences"]["start_ns"][0])
    version = console.software_version(printed)
    return Trace(
        processes=(Process(file.name, "event-log", software_version=version, runtime="armnn"),),
        phases=table_of_rows("phases", [phase._asdict() for phase in phases], process=0),
        fallbacks=tuple(console.fallbacks(printed)),
        problems=(*problems, *changed_names(built["layers"])),
        **built,
    )


def _networks(data: Data, output: list[bytes], problems: list[Problem]) -> Iterator[_PrintedNetwork]:
    for document in read_documents(data):
        output.append(document.console)
        sections = [each for each in document.root.items() if each[0].startswith("inference_measurements")]
        try:
            for key, node in sections or [("", {})]:
                yield _PrintedNetwork(document, read_event(key, node if isinstance(node, dict) else {}))
        except UnreadableError as error:
            problems.append(_unused_document(document, error))


def _without_repeats(profiles: Iterator[_PrintedNetwork], problems: list[Problem]) -> list[_PrintedNetwork]:
    """Keeps one document for each network.

    The profiler prints everything since the start, and the TFLite delegate has it print after each inference.
    """
    kept: dict[object, _PrintedNetwork] = {}
    for profile in profiles:
        times = profile.inference
        key: object = repr((times.start[:1], times.wall[:1]))
        earlier = kept.get(key)
        if earlier is None:
            kept[key] = profile
        elif times.wall and not times.start and not _continues(times, earlier.inference):
            kept[len(kept)] = profile
        else:
            dropped, kept[key] = sorted((earlier, profile), key=_completeness)
            if dropped.document.damage:
                problems.append(_unused_document(dropped.document))
    return list(kept.values())


def _continues(later: TimedEvent, earlier: TimedEvent) -> bool:
    return later.wall[: len(earlier.wall)] == earlier.wall[: len(later.wall)]


def _completeness(profile: _PrintedNetwork) -> tuple[bool, int]:
    return profile.document.damage is None, len(profile.inference.wall)


def _add_network(tables: Tables, document: Document, inference: TimedEvent, problems: list[Problem]) -> None:
    workloads, network = read_workloads(inference, bool(document.gap_at)), tables.networks
    gap_at = document.gap_at
    if workloads.gap_number and not gap_at:
        gap_at = document.line_of(document.text.find(b'_#%d"' % workloads.gap_number))
    if broken := tables.add(inference, workloads, read_details(document.root)):
        message = (
            f"{broken:,} of {len(inference.wall):,} inferences in the document at line {document.line:,} "
            "lack a valid time for some layer, and are left out of the statistics"
        )
        problems.append(Problem(ProblemKind.INCOMPLETE_INFERENCES, message, network=network))
    if gap_at:
        message = f"the event log is damaged at line {gap_at:,}: some lines are missing, and maybe layers"
        problems.append(Problem(ProblemKind.INCOMPLETE_STRUCTURE, message, network=network))
    if document.cut_at:
        message = f"the event log is cut short at line {document.cut_at:,}, so any later layers are missing"
        problems.append(Problem(ProblemKind.TRUNCATED, message, network=network))


def _unused_document(document: Document, error: UnreadableError | None = None) -> Problem:
    cause = document.damage or error
    return Problem(
        ProblemKind.UNREADABLE, f"the document that begins at line {document.line:,} is not used: it {cause}"
    )


def _why_no_inference(documents: list[Document]) -> str:
    labels = {split_key(key)[0] for document in documents for key in document.root}
    if "Graph" in labels and "inference_measurements" not in labels:
        return (
            "the event log has tensor details but no times; use --output-network-details without "
            "-only, or set the delegate's internal-profiling-detail to 1, not 2"
        )
    return (
        "the event log has no inferences: the profiler must be on before they run, and printed after; "
        "it does not print asynchronous ones"
    )
