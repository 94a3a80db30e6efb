"""The console's files."""

from importlib.resources import files

from aiohttp import web

from devicegate_edge.web import Handler

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def _serving(body: bytes, name: str) -> Handler:
    async def serve(request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        # The page names everything relative to itself, so that it also works under a path prefix.
        if request.path == "/console":
            return web.Response(status=308, headers={"Location": "console/"})
        return web.Response(body=body, content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8", headers=HEADERS)

    return serve


def page_routes() -> dict[str, Handler]:
    static = files("devicegate_edge.console").joinpath("static")
    routes = {f"/console/{file.name}": _serving(file.read_bytes(), file.name) for file in static.iterdir()}
    return routes | {"/console": routes["/console/index.html"]}
