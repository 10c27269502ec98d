"""The server, on loopback. A request brings its tab's state, so there is no session to lose."""

import asyncio
import json
import logging
import mimetypes
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bokeh.settings import settings
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler, StaticFileHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from posteriori.explorer.analysis.jobs import JOBS
from posteriori.explorer.controls import Upload
from posteriori.explorer.layout import html_of
from posteriori.explorer.page import Page
from posteriori.explorer.pages import BY_PATH
from posteriori.explorer.tab import Tab

LOOPBACK = "127.0.0.1"
# Tried first, so that open pages find an explorer that was started again
USUAL_PORT = 8763
# Bytes. Base64 makes an upload a third larger.
_LONGEST_MESSAGE = 2 * Upload.megabytes * 2**20
# Bytes. No plain HTTP request has a use for a body.
_LONGEST_BODY = 1024
# A site that points its own name at this computer is not answered.
_OWN_HOSTS = r"(127\.0\.0\.1|localhost)"
_PAGE_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval'; img-src 'self' data:; frame-ancestors 'self'"
)
_RESULT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def serve(port: int | None, started: Callable[[str], None]) -> None:
    """Serve until interrupted. `started` gets the address.

    Port 0 takes any free one, and so does None if the usual one is taken.
    """

    async def run() -> None:
        sockets = _listening(port)
        bound_port = sockets[0].getsockname()[1]
        HTTPServer(_application(bound_port), max_body_size=_LONGEST_BODY).add_sockets(sockets)
        started(f"http://{LOOPBACK}:{bound_port}/")
        await asyncio.Event().wait()

    asyncio.run(run())


def _listening(port: int | None) -> list[socket.socket]:
    if port is None:
        with suppress(OSError):
            return bind_sockets(USUAL_PORT, LOOPBACK)
    return bind_sockets(port or 0, LOOPBACK)


def _application(port: int) -> Application:
    application = Application(
        origins={f"http://{name}:{port}" for name in (LOOPBACK, "localhost")},
        websocket_max_message_size=_LONGEST_MESSAGE,
        log_function=lambda handler: None,
    )
    paths = "|".join(BY_PATH)
    application.add_handlers(
        _OWN_HOSTS,
        [
            (f"/({paths}|)", _PageHandler),
            (f"/({paths})/socket", _SocketHandler),
            (r"/fits/(\w+)/([\w.]+)", _ResultHandler),
            ("/explorer/(.*)", _FreshFileHandler, {"path": str(Path(__file__).parent / "static")}),
            ("/static/(.*)", _FreshFileHandler, {"path": str(settings.bokehjs_path())}),
        ],
    )
    return application


class _FreshFileHandler(StaticFileHandler):
    """The browser asks whether its copy is current, since an upgrade keeps the address."""

    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")


class _PageHandler(RequestHandler):
    def get(self, path: str) -> None:
        self.set_header("Content-Security-Policy", _PAGE_POLICY)
        self.write(html_of(path))


class _ResultHandler(RequestHandler):
    """The report, the table or the saved fit of a job."""

    def get(self, key: str, name: str) -> None:
        job = JOBS.get(key)
        if job is None or job.result is None or name not in job.result.files:
            raise HTTPError(404)
        self.set_header("Content-Type", mimetypes.guess_type(name)[0] or "application/octet-stream")
        self.set_header("Content-Security-Policy", _RESULT_POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")
        self.write(job.result.files[name])


class _SocketHandler(WebSocketHandler):
    """JSON in both directions. The browser sends a request only once the last has its reply."""

    def check_origin(self, origin: str) -> bool:
        return origin in self.settings["origins"]

    async def on_message(self, message: str | bytes) -> None:
        self.set_nodelay(True)
        # Ctrl+C cancels the wait. A page that lost its line asks again once it has reconnected.
        with suppress(asyncio.CancelledError, WebSocketClosedError):
            # In a thread, so that reading a large file holds up no other tab
            reply = await asyncio.to_thread(_answer, BY_PATH[self.path_args[0]], message)
            await self.write_message(reply)


def _answer(page: Page, message: str | bytes) -> str:
    try:
        request = json.loads(message)
        return json.dumps(Tab(page, request.get("state")).reply_at_once(request), allow_nan=False)
    except Exception as error:  # the tab must not wait for ever
        logging.getLogger(__name__).exception("The page %s failed.", page.path)
        problem = f"posteriori failed here, with {type(error).__name__}: {error}"
        return json.dumps({"problem": problem})
