"""Who may use a server: the token, and no page of another origin."""

import base64
import contextlib
import functools
import hmac
import ipaddress
import re
from collections.abc import Callable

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
# The beginnings of the names of the headers that proxies add.
FORWARDING = (
    *(b"forwarded", b"via", b"x-forwarded", b"x-real-ip", b"x-client-ip", b"x-original-"),
    *(b"x-envoy-", b"cf-connecting-ip", b"true-client-ip"),
)
Headers = dict[bytes, bytes]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str, token: str | None) -> str | None:
    """Return the token that every request to this host needs, or raise if it lacks one."""
    token = (token or "").strip()
    if not token and not is_loopback(host):
        raise ValueError(
            f"other machines could reach --host {host}, so set JBELS_TOKEN to a long random text"
        )
    return token or None


class Guard:
    """ASGI middleware.

    Unless it is `secured`, a client on this machine needs the token only for `/model`. It must use
    a name of loopback, which keeps out a page whose own name has been pointed at 127.0.0.1.
    """

    def __init__(
        self, app: ASGIApp, token: str, secured: bool, count: Callable[[dict], None]
    ) -> None:
        """`count` is given the answer to each POST that is refused."""
        self.app, self.token, self.secured, self.count = app, token.encode(), secured, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        app = self.app
        if refusal := self._refusal(scope):
            app = response = JSONResponse(refusal.as_json(), refusal.status)
            if scope["method"] == "POST":
                self.count(refusal.as_json())
            for scheme in ("Bearer", "Basic") if refusal.status == 401 else ():
                response.headers.append("www-authenticate", f'{scheme} realm="jbels"')
        # A page of another origin cannot post, and nothing caches the answer to a POST.
        await app(scope, receive, send if scope["method"] == "POST" else send_with_headers)

    def _refusal(self, scope: Scope) -> Refusal | None:
        if (path := scope["path"]) == "/healthz":
            return None
        headers: Headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not hmac.compare_digest(_credential(headers), self.token):
            if self.secured:
                return Refusal(
                    401, "it must be Bearer and the server's JBELS_TOKEN", "Authorization"
                )
            if (is_forwarded := _is_forwarded(scope, headers)) or path == "/model":
                needy = "a request through a proxy" if is_forwarded else path
                cause = f"{needy} needs Bearer and the text of the file 'token' in the folder"
                return Refusal(401, cause, "Authorization")
            if not _names_loopback(host):
                return Refusal(403, "without the token it must be localhost or 127.0.0.1", "Host")
        # A link to the page is harmless, since the page that it is on learns nothing.
        is_link = path == "/" and headers.get(b"sec-fetch-dest") == b"document"
        foreign = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if (origin is not None and origin.partition(b"://")[2] != host) or (
            foreign and not is_link
        ):
            return Refusal(403, "a page of another origin may not use this server", "Origin")
        return None


@functools.lru_cache(16)
def _names_loopback(host: bytes) -> bool:
    return is_loopback(re.sub(r":\d+$", "", host.decode("latin-1")))


def _is_forwarded(scope: Scope, headers: Headers) -> bool:
    """A bare `proxy_pass` of nginx adds no header, but speaks HTTP/1.0 and asks to close."""
    if scope["http_version"] == "1.0" and headers.get(b"connection") == b"close":
        return True
    return any(name.startswith(FORWARDING) for name in headers)


def _credential(headers: Headers) -> bytes:
    """A browser can give the token only as a password."""
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip() if scheme.lower() == b"bearer" else b""
