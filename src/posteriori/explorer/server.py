"""Bokeh's server, on loopback, with a session for each browser tab."""

import asyncio
import json
import logging
import secrets
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.core.properties import String
from bokeh.document import Document
from bokeh.model import DataModel
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import RedirectHandler, StaticFileHandler

from posteriori.explorer.charts import COLOURS, size_on_page
from posteriori.explorer.controls import Upload
from posteriori.explorer.figures import figure_of
from posteriori.explorer.page import Page
from posteriori.explorer.pages import PAGES
from posteriori.explorer.tab import Tab

LOOPBACK = "127.0.0.1"
_FOLDER = Path(__file__).parent


class Channel(DataModel):
    """JSON in both directions. The browser sends a request only once the last has its reply."""

    request = String(default="")
    reply = String(default="")


def serve(port: int, started: Callable[[str], None]) -> None:
    """Serve until interrupted. `started` gets the address; port 0 takes any free one."""

    async def run() -> None:
        sockets = bind_sockets(port, LOOPBACK)
        hosts = [f"{name}:{sockets[0].getsockname()[1]}" for name in (LOOPBACK, "localhost")]
        application = BokehTornado(
            {f"/{page.path}": Application(FunctionHandler(partial(_open, page))) for page in PAGES},
            extra_websocket_origins=hosts,
            use_index=False,
            extra_patterns=[
                ("/", RedirectHandler, {"url": f"/{PAGES[0].path}", "permanent": False}),
                ("/explorer/(.*)", StaticFileHandler, {"path": _FOLDER / "static"}),
            ],
            # Signed, so that no made-up address can name a session
            sign_sessions=True,
            secret_key=secrets.token_bytes(32),
            websocket_max_message_size_bytes=2 * Upload.megabytes * 2**20,
        )
        listener = HTTPServer(application)
        listener.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, listener).start()
        started(f"http://{hosts[0]}/")
        await asyncio.Event().wait()

    asyncio.run(run())


def _open(page: Page, document: Document) -> None:
    tab, channel = Tab(page), Channel(name="channel")

    def answer(text: str) -> None:
        request = json.loads(text)
        try:
            reply = json.dumps({"id": request["id"], **tab.reply(request)}, allow_nan=False)
        except Exception as error:  # the tab must not wait for ever
            logging.getLogger(__name__).exception("The page %s failed.", page.path)
            problem = f"posteriori failed here, with {type(error).__name__}: {error}"
            reply = json.dumps({"id": request["id"], "problem": problem, "values": {}})
        if document.session_context is not None:
            document.add_next_tick_callback(partial(setattr, channel, "reply", reply))

    def on_request(attr: str, old: Any, new: Any) -> None:
        # In a thread, so that a long fit holds up neither other tabs nor Ctrl+C
        threading.Thread(target=answer, args=[new], daemon=True).start()

    channel.on_change("request", on_request)
    document.add_root(channel)
    for number, chart in enumerate(page.charts):
        document.add_root(figure_of(chart, f"chart{number}"))
    document.title = f"{page.title} · posteriori"
    document.template = (_FOLDER / "page.html").read_text("utf-8")  # type: ignore[assignment]
    document.template_variables.update(
        page=page, pages=PAGES, colours=COLOURS, size_on_page=size_on_page
    )
