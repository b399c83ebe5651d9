import os
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support import CAPTURES, layerscope
from tests.viewer.browser import view_command
from tests.viewer.traces import run_of

RESNET = CAPTURES / "23.08-resnet.pipe"


def get(url, path=None, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", path or parts.path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.getheader("Location")


@pytest.fixture
def server(serve):
    return serve(run_of([[1, 2]], names=["private", "names"]))


def test_it_listens_on_loopback_and_needs_the_token_and_a_local_host(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert "private" in get(server.url + "subject")[1]
    assert get(server.url + "subject", Host="localhost:9999")[0] == 200
    for host in ("example.invalid", "127.0.0.1.example.invalid", ""):
        assert get(server.url + "subject", Host=host)[0] == 403
    for path in ("/", "/subject", f"/{server.token[:-1]}/subject", "/%C3%A9/subject"):
        assert get(server.url, path)[0] == 403


@pytest.mark.parametrize(
    "question",
    [
        "../page.py",
        "static/page.html?side=0",
        "tracks?side=1",
        "inference?side=0&id=-1",
        "histograms?side=0&network=x",
        "explanation?side=0&layer=2",
        "subject?group=0",
        "window?side=0&start=5&end=5&columns=9&first=0&stop=1",
        "window?side=0&start=0&end=5&columns=999999999&first=0&stop=1",
    ],
)
def test_it_answers_nothing_but_questions_about_the_trace(server, question):
    assert get(server.url, f"/{server.token}/{question}")[0] == 400


def test_the_browser_is_given_an_address_that_works_once(tmp_path):
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    opener.chmod(0o755)
    with view_command(RESNET, env=os.environ | {"BROWSER": str(opener)}) as url:
        for _ in range(3000):
            if not opened.exists():
                time.sleep(0.01)
        ticket = opened.read_text().strip()
        assert get(ticket)[::2] == (303, urlsplit(url).path)
        assert get(ticket)[0] == 403


def test_mistakes_get_one_line(server, tmp_path):
    copy = tmp_path / "run.pipe"
    copy.write_bytes(RESNET.read_bytes())
    for arguments, cause in [
        ([RESNET, RESNET, RESNET], "--together"),
        ([copy, "-o", copy], "is an input"),
        ([RESNET, "--port", server.server_address[1]], "cannot listen on port"),
    ]:
        done = layerscope("view", *arguments)
        assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True)
