"""How a Trace, a report and a diff display themselves in a notebook.

Their HTML has no script and no style sheet, so it also shows in an untrusted notebook and follows its theme.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from layerscope.analysis.diff import Comparison
from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.reporters import diff_wording as wording
from layerscope.text import duration, printable
from layerscope.trace.model import Role, Trace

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


def _first(parts: Sequence[str], noun: str) -> str:
    more = len(parts) - _MOST_ROWS
    return "".join(parts[:_MOST_ROWS]) + (_text(f"And {more:,} more {noun}.", "p") if more > 0 else "")


def _messages(title: str, messages: Iterable[str]) -> str:
    items = [_text(message, "li") for message in messages]
    return f"{_text(title, 'strong')}<ul>{_first(items, title.lower())}</ul>" if items else ""


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]], numbers: range) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        styles = (f"text-align: {'right' if index in numbers else 'left'}" for index in range(len(cells)))
        return (
            f"<tr>{''.join(_text(cell, tag, style) for cell, style in zip(cells, styles, strict=True))}</tr>"
        )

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
        + _messages("Problems", (problem.message for problem in trace.problems))
        + _table(("table", "rows", "columns"), tables, range(1, 2))
    )


def _summary_html(summary: Summary) -> str:
    networks = [_network_html(network) for network in summary.networks]
    if summary.other_spans:
        networks.append(_text("Outside inferences", "h4") + _layers_html(summary.other_spans))
    return (
        _messages("Problems", (problem.message for problem in summary.trace.problems))
        + _messages("Findings", (finding.message for finding in summary.findings))
        + (_first(networks, "networks") or _text("The trace has no networks.", "p"))
    )


def _network_html(network: NetworkSummary) -> str:
    stats = network.stats
    times = {"median": stats.median_ns, "p90": stats.p90_ns, "p99": stats.p99_ns, "first": network.first_ns}
    figures = [f"{stats.count:,} of {network.inferences:,} inferences in the statistics"]
    figures += (f"{name} {duration(ns)}" for name, ns in times.items() if ns is not None)
    return _text(network.name, "h4") + _text(" · ".join(figures), "p") + _layers_html(network.layers)


def _layers_html(layers: Sequence[LayerSummary]) -> str:
    ranked = [layer for layer in layers if layer.share and layer.role != Role.CONSTANT]
    ranked = sorted(ranked, key=lambda layer: -layer.self_ns)[:_MOST_ROWS]
    rows = [
        (
            layer.name,
            layer.operator or "",
            layer.backend or "",
            duration(layer.stats.median_ns or 0),
            f"{layer.share:.1%}",
            "█" * round(_BAR_LETTERS * layer.self_ns / ranked[0].self_ns),
        )
        for layer in ranked
    ]
    rest = len(layers) - len(ranked)
    more = _text(f"Not listed: {rest:,} cheaper, constant or untimed layers.", "p") if rest else ""
    return _table(("layer", "operator", "backend", "median", "share", ""), rows, range(3, 5)) + more


def _comparison_html(comparison: Comparison) -> str:
    networks = [
        _text(f"{network.title}: {wording.headline(network)}", "h4")
        + "".join(_text(sentence, "p") for sentence in wording.details(network))
        + _table(wording.Row._fields, wording.rows(network), range(1, 5))
        for network in comparison.networks
    ]
    sources = _text(f"{wording.sources(comparison.before)} → {wording.sources(comparison.after)}", "p")
    return sources + _messages("Warnings", wording.warnings(comparison)) + _first(networks, "networks")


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


def view(trace: Trace, after: Trace | None = None, *, warmup: int | None = None, height: int = 720) -> View:
    """Shows the viewer in a notebook. With a second trace, its table and graph show the diff."""
    from layerscope.reporters.viewer.single_file import single_file
    from layerscope.reporters.viewer.subject import ViewerSubject

    return View(single_file(ViewerSubject.of([trace] if after is None else [trace, after], warmup)), height)
