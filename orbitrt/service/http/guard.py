"""Who may ask: a holder of the token if there is one, and never a page from another origin."""

import hmac

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orbitrt.service.config import is_loopback

# These say nothing of what the service has seen, and a probe or a browser cannot send a token.
_OPEN_PATHS = {"/", "/v2/health/live", "/v2/health/ready"}


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token.encode() if token else None

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = dict(scope["headers"]), scope["path"]
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        follows_a_link = path == "/" and headers.get(b"sec-fetch-dest") == b"document"
        is_foreign = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if (is_foreign and not follows_a_link) or (origin and origin.partition(b"://")[2] != host):
            return 403, "a page from another origin may not use this service"
        if self._token is None:
            # Or a site could point its own name at this machine, and so become the same origin.
            is_ours = is_loopback(_host_name(host.decode("latin-1")))
            return None if is_ours else (403, "without a token, the host must be named as loopback")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        has_token = scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        return (
            None if has_token or path in _OPEN_PATHS else (401, "give Authorization: Bearer TOKEN")
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (refusal := self._refusal(scope)) is None:
            await self._app(scope, receive, send)
            return
        status, reason = refusal
        headers = {"connection": "close"} | (
            {"www-authenticate": "Bearer"} if status == 401 else {}
        )
        await JSONResponse({"error": reason}, status, headers)(scope, receive, send)
