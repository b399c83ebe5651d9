import json
import shutil

import pytest

from layerscope.analysis.diff import compare, gate
from layerscope.cli.main import main
from layerscope.reporters.diff_markdown import diff_markdown
from layerscope.reporters.diff_text import print_diff
from tests.answers.made_up import Step, made_up
from tests.support import CAPTURES, EVENT_LOGS, layerscope

KWS, AGAIN, OLD = (
    CAPTURES / f"{name}.pipe" for name in ("23.08-kws-counters", "23.08-kws-again", "20.08-kws-counters")
)


@pytest.fixture
def diff(capsys):
    def run(*args):
        return main(["diff", *map(str, args)]), *capsys.readouterr()

    return run


def test_json_and_the_exit_status_of_a_failed_gate():
    result = layerscope("diff", KWS, OLD, "--json", "--fail-above", "5%")
    report = json.loads(result.stdout)
    assert (result.returncode, report["schema"], report["gate"]["outcome"]) == (1, 2, "fail")
    layers = {layer["name"]: layer for layer in report["networks"][0]["layers"]}
    assert layers["Reshape:0:10"]["verdict"] == "added"
    low, high = layers["Conv2D:0:2"]["interval_ns"]
    assert 0 < low < layers["Conv2D:0:2"]["change_ns"] < high


def test_without_a_gate_a_slowdown_exits_with_0(diff):
    status, text, _ = diff(KWS, OLD)
    assert status == 0
    assert all(fact in text for fact in ("slower", "Conv2D:0:2", "20 constants", "Reshape:0:10"))


def test_an_unsure_gate_passes_and_asks_for_runs(diff):
    log = EVENT_LOGS / "made-up-fallback.log"
    status, text, _ = diff(log, log, "--fail-above", "5")
    assert (status, "3 more runs" in " ".join(text.split())) == (0, True)


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_a_gate_that_cannot_judge_says_why_in_every_form(diff, form):
    status, text, error = diff(KWS, CAPTURES / "23.08-no-timeline.pipe", "--fail-above", "5%", *form)
    assert (status, "cannot judge" in error, "23.08-no-timeline.pipe" in text) == (2, True, True)


def test_folders_and_lists_give_several_runs(diff, tmp_path):
    for capture in (KWS, AGAIN):
        shutil.copy(capture, tmp_path)
    for sides in ([tmp_path, OLD], ["--before", KWS, AGAIN, "--after", OLD]):
        (network,) = json.loads(diff("--json", *sides)[1])["networks"]
        assert (network["before"]["runs"], network["after"]["runs"]) == (2, 1)


@pytest.mark.parametrize("args", [[KWS], [KWS, KWS, KWS], [KWS, "missing"]])
def test_wrong_arguments_get_one_line(diff, args):
    status, text, error = diff(*args)
    assert (status, text, error.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("limit", ["0.05", "nan", "inf%", "five", "-5%"])
def test_an_unclear_limit_is_refused(diff, limit):
    with pytest.raises(SystemExit, match="2"):
        diff(KWS, KWS, f"--fail-above={limit}")


def test_names_stay_text(capsys):
    name = "a|b`c\n<b>[red]@someone\x1b[2J"
    before, after = (made_up([Step(name, 1, backend), Step("end", 1)]) for backend in ("CpuAcc", "CpuRef"))
    comparison = compare(before, after)
    decision = gate(comparison, fail_on_fallback=True)
    markdown = diff_markdown(comparison, decision)
    assert markdown.count("`` a¦b`c\\n<b>[red]@someone\\x1b[2J ``") == markdown.count("someone") == 2
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {8}
    print_diff(comparison, decision)
    text = capsys.readouterr().out
    assert "[red]" in text
    assert "\x1b[2J" not in text
