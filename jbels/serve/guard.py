"""Who may use a server: the token, and no page of another origin."""

import base64
import contextlib
import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jbels.serve.calls import Refusal

POLICY = b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
HEADERS = [
    (b"content-security-policy", POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str, token: str | None) -> str | None:
    """Return the token that a server on this host asks for, or raise if it lacks one."""
    token = (token or "").strip()
    if not token and not is_loopback(host):
        raise ValueError(
            f"other machines could reach --host {host}, so set JBELS_TOKEN to a long random text"
        )
    return token or None


class Guard:
    """ASGI middleware. Without a token it answers only to the names of loopback.

    That keeps out a page whose own name has been pointed at 127.0.0.1, and a proxy's clients.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        app = self.app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            app = response = JSONResponse(refusal.as_json(), refusal.status)
            for scheme in ("Bearer", "Basic") if refusal.status == 401 else ():
                response.headers.append("www-authenticate", f'{scheme} realm="jbels"')
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Refusal | None:
        if scope["path"] == "/healthz":
            return None
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if self.token and not hmac.compare_digest(_credential(headers), self.token.encode()):
            return Refusal(401, "it must be Bearer and the server's JBELS_TOKEN", "Authorization")
        if not self.token and not is_loopback(re.sub(r":\d+$", "", host)):
            return Refusal(403, "without JBELS_TOKEN it must be localhost or 127.0.0.1", "Host")
        # A link to the page is harmless, since the page that it is on learns nothing.
        is_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if (origin is not None and origin.partition("://")[2] != host) or (foreign and not is_link):
            return Refusal(403, "a page of another origin may not use this server", "Origin")
        return None


def _credential(headers: Headers) -> bytes:
    """A browser can give the token only as a password."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
