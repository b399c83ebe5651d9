"""Puts the front end into one HTML page, which loads nothing from anywhere."""

import json
import mmap
import secrets
from base64 import b64encode
from html import escape
from pathlib import Path
from string import Template

from layerscope.text import printable

STATIC = Path(__file__).with_name("static")


def build_page(title: str, data: bytes | None = None) -> str:
    """`data` is the gzipped JSON of a single file. Without it, the page asks the server that sent it."""
    # An import map of data: addresses lets the modules import each other with no bundler.
    modules = {path.stem: path for path in sorted(STATIC.glob("vendor/*.js"))}
    modules |= {path.relative_to(STATIC).as_posix(): path for path in sorted(STATIC.glob("app/**/*.js"))}
    imports = {name: _data_address(name, path) for name, path in modules.items()}
    licences = (
        f"{path.stem}\n\n{path.read_text('utf-8')}" for path in sorted(STATIC.glob("vendor/*.LICENSE"))
    )
    return Template((STATIC / "page.html").read_text("utf-8")).substitute(
        title=escape(printable(title)),
        nonce=secrets.token_urlsafe(16),
        connect="'self'" if data is None else "'none'",
        style="".join(path.read_text("utf-8") for path in sorted(STATIC.glob("css/*.css"))),
        imports=json.dumps({"imports": imports}),
        data=b64encode(data or b"").decode(),
        licences=escape("\n".join(licences)),
    )


def is_our_page(content: mmap.mmap) -> bool:
    """A notebook that was saved as HTML may hold a viewer too, but with its tags escaped."""
    marks = " · layerscope</title>\n".encode(), b'<script type="application/gzip" id="data">'
    return content[:15] == b"<!doctype html>" and all(content.find(mark) >= 0 for mark in marks)


def _data_address(name: str, path: Path) -> str:
    source = path.read_bytes() + f"\n//# sourceURL={name}".encode()
    return f"data:text/javascript;base64,{b64encode(source).decode()}"
