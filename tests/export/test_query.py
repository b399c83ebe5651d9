import csv
import io
import json
import sys

import pytest

from layerscope.cli.main import main
from layerscope.errors import LayerscopeError
from layerscope.reporters.export.tables import write_csv
from layerscope.sql import query, write_json, write_text
from layerscope.text import printable
from layerscope.trace.load import load
from tests.support import CAPTURES, EVENT_LOGS, EXPECTED, HOSTILE_NAMES, chain

RESNET = str(CAPTURES / "20.08-resnet.pipe")


def written(write, frame):
    file = io.BytesIO()
    write(frame, file)
    return file.getvalue().decode()


def test_sums_agree_with_the_independent_decoder(capfd):
    (network,) = EXPECTED["20.08-resnet.pipe"]["networks"]
    sql = "SELECT sum(duration_ns) AS total_ns FROM named_spans GROUP BY layer ORDER BY 1"
    assert main(["query", RESNET, sql, "--json"]) == 0
    totals = [row["total_ns"] for row in json.loads(capfd.readouterr().out)]
    assert totals == sorted(layer["total_ns"] for layer in network["layers"])


def test_several_files_share_the_tables_and_show_their_problems(capfd):
    dropped = str(CAPTURES / "20.08-dropped.pipe")
    sql = "SELECT source, count(*) FROM processes NATURAL JOIN threads NATURAL JOIN spans GROUP BY 1"
    assert main(["query", RESNET, dropped, sql, "--csv"]) == 0
    out, err = capfd.readouterr()
    assert dict(list(csv.reader(io.StringIO(out)))[1:]) == {
        path: str(load(path).spans.height) for path in (RESNET, dropped)
    }
    assert load(dropped).problems[0].message in err


def test_kernels_join_their_spans():
    trace = load(EVENT_LOGS / "20.08-resnet-neon.json")
    rows = query(trace, "SELECT layer FROM kernels JOIN spans USING (span) ORDER BY layer")
    assert rows["layer"].to_list() == sorted(trace.spans["layer"].gather(trace.kernels["span"])) != []


def test_hostile_names_stay_text_and_guids_stay_exact():
    rows = query(chain(HOSTILE_NAMES), "SELECT name, guid, [guid] AS guids FROM layers ORDER BY layer")
    as_json = json.loads(written(write_json, rows))
    assert [row["name"] for row in as_json] == HOSTILE_NAMES
    assert (as_json[0]["guid"], as_json[0]["guids"]) == (str(2**64 - 1), [str(2**64 - 1)])
    lines = written(write_text, rows).splitlines()[2:]
    assert all(line.startswith(printable(name)) for line, name in zip(lines, HOSTILE_NAMES, strict=True))


def test_names_that_become_column_titles_stay_text():
    rows = query(chain(HOSTILE_NAMES), "PIVOT (SELECT name FROM layers) ON name USING count(*)")
    assert "'=1+1" in next(csv.reader(io.StringIO(written(write_csv, rows))))
    assert "\x1b" not in written(write_csv, rows) + written(write_text, rows) + written(write_json, rows)


def test_any_type_and_repeated_titles_can_be_printed():
    sql = "SELECT 1.5 AS a, INTERVAL 1 DAY AS a, 'nan'::DOUBLE AS b, sum(guid) AS c, NULL AS d FROM layers"
    assert json.loads(written(write_json, query(chain(["x", "y"]), sql))) == [
        {"a": 1.5, "a_": "1 day", "b": None, "c": str(2**65 - 3), "d": None}
    ]


def test_any_type_can_be_printed_inside_a_list_or_a_struct():
    rows = query(chain(["x"]), "SELECT [COLUMNS(*)], {'a \"b': COLUMNS(*)} FROM test_all_types()")
    assert len(json.loads(written(write_json, rows))) == rows.height > 0
    assert written(write_text, rows) and written(write_csv, rows)
    sql = "SELECT [1.5] AS a, {'day': DATE '2020-01-02', 'n': 3} AS b, [MAP {1: 2}] AS c"
    assert json.loads(written(write_json, query(chain(["x"]), sql))) == [
        {"a": [1.5], "b": {"day": "2020-01-02", "n": 3}, "c": ["{1=2}"]}
    ]


def test_no_rows_still_gives_the_titles():
    rows = query(chain(["x"]), "SELECT name FROM kernels")
    assert [written(write, rows) for write in (write_text, write_csv)] == ["name\n----\n", "name\n"]
    assert json.loads(written(write_json, rows)) == []


@pytest.mark.parametrize(
    ("sql", "message"),
    [("SELEC 1", "syntax error"), ("FROM span", "The tables are .*spans"), ("", "gives no rows")],
)
def test_bad_sql_is_one_line(sql, message):
    with pytest.raises(LayerscopeError, match=message) as raised:
        query(chain(["x"]), sql)
    assert "\n" not in str(raised.value)


def test_it_works_in_a_notebook_without_ipywidgets():
    from jupyter_client.manager import start_new_kernel

    code = f"""
import sys
sys.modules["ipywidgets"] = None
import layerscope
trace = layerscope.load({str(CAPTURES / "23.08-vww.pipe")!r})
assert layerscope.query(trace, "SELECT count(*) FROM inferences").item() == 3
"""
    manager, client = start_new_kernel()
    try:
        reply = client.execute_interactive(code, timeout=120)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply.get("evalue")


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert main(["query", RESNET, "SELECT 1"]) == 2
    assert "'query' extra" in capsys.readouterr().err


@pytest.mark.parametrize("place", range(4))
def test_the_form_can_stand_anywhere(place, capfd):
    words = [RESNET, str(CAPTURES / "20.08-vww.pipe"), "SELECT count(*) AS n FROM processes"]
    assert main(["query", *words[:place], "--csv", *words[place:]]) == 0
    assert capfd.readouterr().out == "n\n2\n"
