"""How a Trace, a report and a diff display themselves in a notebook.

Their HTML has no script and no style sheet, so it also shows in an untrusted notebook and follows its theme.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from layerscope.analysis.diff import Comparison
from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.limits import GivenLimits
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.reporters import diff_wording, report_wording
from layerscope.text import duration, printable, quantity
from layerscope.trace.load import load
from layerscope.trace.model import Process, Role, Trace
from layerscope.trace.source import PathLike

_MOST_ROWS, _MOST_LETTERS, _BAR_LETTERS = 20, 2000, 16


def to_html(value: object) -> str:
    """The HTML that a notebook shows for a Trace, a Summary or a Comparison."""
    match value:
        case Trace():
            return _trace_html(value)
        case Summary():
            return _summary_html(value)
        case Comparison():
            return _comparison_html(value)
    raise TypeError(f"to_html() takes a Trace, a Summary or a Comparison, not a {type(value).__name__}")


def _text(value: object, tag: str, style: str = "") -> str:
    """Every text passes through here. The classes keep MathJax from reading $...$ in a name as a formula."""
    text = printable(str(value))
    text = text if len(text) <= _MOST_LETTERS else text[:_MOST_LETTERS] + "…"
    return f'<{tag} class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</{tag}>'


def _more(count: int, noun: str) -> str:
    return _text(f"And {count:,} more {noun}.", "p") if count > 0 else ""


def _first(parts: Sequence[str], noun: str) -> str:
    return "".join(parts[:_MOST_ROWS]) + _more(len(parts) - _MOST_ROWS, noun)


def _messages(title: str, messages: Iterable[str]) -> str:
    items = [_text(message, "li") for message in messages]
    return f"{_text(title, 'strong')}<ul>{_first(items, title.lower())}</ul>" if items else ""


def _problems(trace: Trace) -> str:
    return _messages("Problems", (report_wording.describe_problem(trace, each) for each in trace.problems))


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]], numbers: range) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        parts = (
            _text(cell, tag, "text-align: right" if column in numbers else "text-align: left")
            for column, cell in enumerate(cells)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(titles, 'th')}</thead><tbody>{body}</tbody></table>" if body else ""


def _trace_html(trace: Trace) -> str:
    processes = [
        _text(" · ".join(filter(None, (each.source, each.name, each.software_version))), "p")
        for each in trace.processes
    ]
    tables = [
        (name, f"{frame.height:,}", ", ".join(frame.columns))
        for name, frame in trace.tables.items()
        if frame.height
    ]
    return (
        _text("Trace", "h4")
        + _first(processes, "processes")
        + _problems(trace)
        + _table(("table", "rows", "columns"), tables, range(1, 2))
    )


def _summary_html(summary: Summary) -> str:
    networks = [_network_html(each, summary.trace.processes[each.process]) for each in summary.networks]
    if summary.other_spans:
        networks.append(_text("Outside inferences", "h4") + _layers_html(summary.other_spans))
    return (
        _problems(summary.trace)
        + _messages("Findings", (finding.message for finding in summary.findings))
        + (_first(networks, "networks") or _text("The trace has no networks.", "p"))
    )


def _network_html(network: NetworkSummary, process: Process) -> str:
    facts = ", ".join(report_wording.network_facts(network))
    lines = [" · ".join(report_wording.latency_figures(network)), *report_wording.notes(network, process)]
    html = _text(f"{network.name}: {facts}", "h4") + "".join(_text(line, "p") for line in lines if line)
    if len(network.groups) > 1:
        titles, *rows = report_wording.group_rows(network.groups[:_MOST_ROWS], network.stats.total_ns)
        html += _table(titles, rows, range(1, len(titles))) + _more(len(network.groups) - len(rows), "groups")
    return html + _layers_html(network.layers) + _text(", ".join(report_wording.other_time(network)), "p")


def _layers_html(layers: Sequence[LayerSummary]) -> str:
    working = [layer for layer in layers if layer.role != Role.CONSTANT]
    working.sort(key=lambda layer: (-(layer.share or 0), -layer.self_ns, -(layer.macs or 0)))
    shown = working[:_MOST_ROWS]
    largest = max((layer.share or 0 for layer in shown), default=0) or 1
    rows = [
        (
            layer.label,
            layer.operator or "",
            layer.backend or "",
            quantity(layer.macs) if layer.macs else "",
            "" if layer.typical_self_ns is None else duration(layer.typical_self_ns),
            report_wording.share_of(layer),
            "█" * round(_BAR_LETTERS * (layer.share or 0) / largest),
        )
        for layer in shown
    ]
    # A share leaves out the layers inside a layer, so its time must do so too.
    time = "own time" if any(layer.self_ns != layer.stats.total_ns for layer in shown) else "time"
    titles = "layer", "operator", "backend", "MACs", time, "share", ""
    return _table(titles, rows, range(3, 6)) + _more(len(layers) - len(shown), "layers")


def _comparison_html(comparison: Comparison) -> str:
    networks = [
        _text(f"{network.title}: {diff_wording.headline(network)}", "h4")
        + "".join(_text(sentence, "p") for sentence in diff_wording.details(network))
        + _table(diff_wording.Row._fields, diff_wording.rows(network), range(1, 5))
        for network in comparison.networks
    ]
    sources = " → ".join(map(diff_wording.sources, (comparison.before, comparison.after)))
    warnings = _messages("Warnings", diff_wording.warnings(comparison))
    return _text(sources, "p") + warnings + _first(networks, "networks")


@dataclass(frozen=True)
class View:
    """The viewer as a cell's output. `html` is the page that `layerscope view -o` writes."""

    html: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        # The sandbox keeps the page and the notebook from reaching into each other.
        style = f"width: 100%; height: {self.height:d}px; border: 1px solid #8884; border-radius: 8px"
        attributes = f'title="layerscope" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {attributes} srcdoc="{escape(self.html)}"></iframe>'


def view(
    trace: Trace | PathLike,
    after: Trace | PathLike | None = None,
    *,
    warmup: int | None = None,
    limits: GivenLimits | None = None,
    height: int = 720,
) -> View:
    """Shows the viewer in a notebook. With a second trace, it shows what changed from the first."""
    from layerscope.reporters.viewer.single_file import single_file
    from layerscope.reporters.viewer.subject import ViewerSubject

    given = [trace] if after is None else [trace, after]
    traces = [each if isinstance(each, Trace) else load(each) for each in given]
    return View(single_file(ViewerSubject(traces, warmup, limits)), height)
