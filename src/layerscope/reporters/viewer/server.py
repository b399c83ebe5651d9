"""Serves one viewer to the browser of the user who started it, and nothing else to anyone."""

import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from layerscope.errors import LayerscopeError
from layerscope.reporters.viewer.page import build_page
from layerscope.reporters.viewer.questions import BadQuestionError, answer
from layerscope.reporters.viewer.subject import ViewerSubject

# Any port passes, so that `ssh -L` may forward from another one.
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class ViewerServer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port

    def __init__(self, subject: ViewerSubject, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise LayerscopeError(f"cannot listen on port {port}: {error.strerror}") from error
        self.subject = subject
        self.page = build_page(subject.title).encode()
        self.token = secrets.token_urlsafe(24)
        self.tickets: dict[str, bool] = {}

    @property
    def url(self) -> str:
        return self._address(self.token)

    def one_time_url(self) -> str:
        """Leads to `url` once. Other users can read a browser's command line, so it gets this one."""
        ticket = secrets.token_urlsafe(24)
        self.tickets[ticket] = True
        return self._address(ticket)

    def _address(self, secret: str) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{secret}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a closed tab is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        secret, slash, question = path[1:].partition("/")
        known = secrets.compare_digest(secret.encode(), self.server.token.encode())
        if self.headers.get("Host", "").partition(":")[0] not in _LOOPBACK_NAMES:
            self._send(HTTPStatus.FORBIDDEN, b"This viewer answers only at 127.0.0.1 and localhost.")
        elif (known and not slash) or self.server.tickets.pop(secret, False):
            self._send(HTTPStatus.SEE_OTHER, b"", Location=f"/{self.server.token}/")
        elif not known:
            self._send(HTTPStatus.FORBIDDEN, b"Open the whole address that `layerscope view` printed.")
        elif not question:
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        else:
            try:
                body = msgspec.json.encode(answer(self.server.subject, question, dict(parse_qsl(query))))
            except BadQuestionError as error:
                self._send(HTTPStatus.BAD_REQUEST, str(error).encode())
            except Exception:
                # With no answer at all, the page would take the request for lost and repeat it.
                self._send(HTTPStatus.INTERNAL_SERVER_ERROR, b"layerscope failed: see its terminal.")
                raise
            else:
                self._send(HTTPStatus.OK, body, "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain", **extra: str) -> None:
        self.send_response(status)
        about_body = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | about_body | extra).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Stays quiet: each request's line holds the token."""
