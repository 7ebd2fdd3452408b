"""What the server answers. Gradio alone would also serve its cache, and fetch other addresses."""

import re
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RESULTS = "results"
_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+)"
    r"|/gradio_api/(startup-events|info|upload|upload_progress|queue/(join|data)|heartbeat/\w+)"
)
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
# The browser itself then refuses any request to another server.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


class Gate:
    """ASGI middleware that serves the folder ``results``, and passes on only the page's routes."""

    def __init__(self, app: ASGIApp, results: Path, public: bool) -> None:
        self.app, self.public = app, public
        self.results = Starlette(routes=[Mount(f"/{RESULTS}", StaticFiles(directory=results))])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        await self._handler(scope)(scope, receive, send_with_policy)

    def _handler(self, scope: Scope) -> ASGIApp:
        if scope["type"] == "lifespan":
            return self.app
        if self.public or _is_from_the_page(Headers(scope=scope)):
            if scope["path"].startswith(f"/{RESULTS}/"):
                return self.results
            if _ROUTES.fullmatch(scope["path"]):
                return self.app
        return PlainTextResponse("Forbidden", 403)


def _is_from_the_page(headers: Headers) -> bool:
    """False for another site in the same browser, even one whose name resolves to 127.0.0.1."""
    host = headers.get("host", "")
    return bool(_OWN_HOST.fullmatch(host)) and headers.get("origin") in (None, f"http://{host}")
