from playwright.sync_api import expect

from tests.viewer.browser import open_view, sharp_timeline, window
from tests.viewer.traces import long_run, run_of

MIDDLE_OF_LAYERS = {"x": 771, "y": 125}


def test_clicking_the_outlier_of_a_long_run_opens_it_and_names_its_cause(show):
    page = show(long_run(outlier=31_234))
    chart = page.get_by_label("Latency of each inference")
    across = chart.bounding_box()["width"] - 86
    chart.click(position={"x": 68 + across * 31_234 / 50_000, "y": 28})
    breakdown = page.get_by_label("Selected inference")
    expect(breakdown).to_contain_text("Inference 31,235")
    expect(breakdown).to_contain_text("+4.90 ms in layer 2")
    sharp_timeline(page).hover(position=MIDDLE_OF_LAYERS)
    expect(page.get_by_role("tooltip")).to_contain_text("5,000,000 ns")


def test_a_file_says_which_inferences_it_holds(show_file):
    expect(show_file(long_run()).get_by_role("note")).to_contain_text("22 of its 50,000 inferences")


def test_nanoseconds_stay_exact_far_beyond_what_a_double_holds(show):
    start_ns = 2**62 + 1
    page = show(run_of([[1001, 3, 1000]], start_ns, ["before", "tiny", "after"]))
    open_view(page, "Timeline")
    page.get_by_role("searchbox").fill("TINY")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Selected layer")).to_contain_text("tiny")
    assert window(page) == (998, 9)
    for x, text in [
        (320, "before"),
        (616, f"Duration3 nsStart1.001 µsTimestamp{start_ns + 1001} ns"),
        (910, "after"),
    ]:
        sharp_timeline(page).hover(position={"x": x, "y": 125})
        expect(page.get_by_role("tooltip")).to_contain_text(text)


def test_the_mouse_and_the_keyboard_zoom_and_pan(visit, serve):
    page = visit(serve(run_of([[1000] * 3] * 10)).url)
    open_view(page, "Timeline")
    whole = window(page)
    page.keyboard.press("w")
    start, span = window(page)
    assert span < whole[1]
    page.keyboard.press("d")
    assert window(page)[0] > start
    page.keyboard.press("0")
    assert window(page) == whole

    sharp_timeline(page).hover(position=MIDDLE_OF_LAYERS)
    page.mouse.wheel(0, -500)
    expect(page.locator("canvas")).not_to_have_attribute("data-start", str(whole[0]))
    start, span = window(page)
    assert span < whole[1] / 2 and abs(start + span / 2 - 15_000) < 30
    page.mouse.down()
    page.mouse.move(400, 200)
    page.mouse.up()
    assert window(page)[0] > start and window(page)[1] == span


def test_two_fingers_zoom(visit, serve):
    page = visit(serve(run_of([[1000] * 3] * 10)).url, "#timeline")
    whole = window(page)
    fingers = page.context.new_cdp_session(page)
    for kind, gap in [("touchStart", 50), ("touchMove", 100), ("touchMove", 200), ("touchEnd", None)]:
        points = [{"x": 700 + side * gap, "y": 200, "id": side + 1} for side in (-1, 1)] if gap else []
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function("span => document.querySelector('canvas').dataset.span < span / 3", arg=whole[1])
    expect(page.get_by_label("Selected layer")).to_have_count(0)
