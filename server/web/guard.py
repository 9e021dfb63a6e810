"""What every request passes first: a pace, the token, and limits on its body."""

import asyncio
import itertools
import re
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bpre.server.web.sign_in import sign_in_page
from bpre.server.web.tokens import Role, Tokens

LARGEST_IMAGE = 20 << 20
LARGEST_ZIP = 64 << 20
LARGEST_JSON = 256 << 10
LARGEST_FORM = 4 << 10
DEEPEST_JSON = 12
MOST_BUFFERED = 128 << 20  # of all bodies together
LONGEST_UPLOAD = 30.0  # seconds
REQUESTS_A_SECOND = 500  # more wait their turn, which leaves the cameras their cores
STRANGERS_A_SECOND = 100  # those with no token have their own turns, so that a flood of them holds up no other
LONGEST_TURN = 3.0  # seconds; beyond it comes a 429, as a client that leaves at once could add to the wait for ever
FREE_TRIES = 5  # wrong ones, before an address is slowed
TRY_COST = 0.5  # seconds by which each further one is answered later, and in which one is forgiven
LONGEST_PENALTY = 3.0  # seconds; beyond it comes a 429
MOST_ADDRESSES = 1000
COOKIE_LIFE = 365 * 86400
SAFE_METHODS = ("GET", "HEAD")
HEALTH = "/healthz"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
JSON_TEXT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)


class Pacer:
    """Spreads what comes faster than `rate`, after a `burst`."""

    def __init__(self, rate: float, burst: float) -> None:
        self._gap, self._allowance, self._free_at = 1 / rate, burst / rate, 0.0

    def delay(self, longest: float) -> float | None:
        """How long this one is to wait. None, and it is not counted, if that would be over `longest`."""
        now = time.monotonic()
        free_at = max(self._free_at, now) + self._gap
        if (wait := max(0.0, free_at - now - self._allowance)) > longest:
            return None
        self._free_at = free_at
        return wait


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        self._known = Pacer(REQUESTS_A_SECOND, REQUESTS_A_SECOND / 5)
        self._strangers, self._probes = (Pacer(STRANGERS_A_SECOND, STRANGERS_A_SECOND) for _ in range(2))
        self._wrong: OrderedDict[str, Pacer] = OrderedDict()  # by address
        self._buffered = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            reply = await self._admit(Request(scope, receive), send_guarded)
        except HTTPException as error:
            retry = {"Retry-After": "1"} if error.status_code == 429 else {}
            reply = JSONResponse({"error": error.detail}, error.status_code, {**retry, **(error.headers or {})})
        except (ClientDisconnect, asyncio.CancelledError):  # the second comes when the server stops
            return
        if reply:
            await reply(scope, receive, send_guarded)

    async def _admit(self, request: Request, send: Send) -> Response | None:
        """Returns the reply, unless the app has sent one."""
        route = request.method.replace("HEAD", "GET"), request.scope["path"]
        request.state.role = role = self._role_of(request)
        await _take_turn(self._known if role else self._probes if route == ("GET", HEALTH) else self._strangers)
        if route == ("POST", "/"):
            return await self._sign_in(request)
        if route == ("GET", "/") and self._tokens.takes_invitation(request.query_params.get("once", "")):
            return self._signed_in(request, "full")
        if route == ("GET", "/") and not role and "authorization" not in request.headers:
            return sign_in_page()
        if route != ("GET", HEALTH):
            await self._authorise(request, role)
        with self._room_for(request, limit := _body_limit(*route)):
            body = await _read(request, limit)
            if body and request.method != "POST":
                _check_depth(body)
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"  # curl -d calls it a form
            await self._app(request.scope, _replay(body, request.receive), send)
        return None

    def _role_of(self, request: Request) -> Role | None:
        if (token := _bearer(request)) is not None:
            return self._tokens.role_of_token(token)
        return self._tokens.role_of_cookie(request.cookies.get(self._tokens.cookie_name, ""))

    async def _authorise(self, request: Request, role: Role | None) -> None:
        if not role:
            await self._slow_down(request)
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "Send the site's token, as Authorization: Bearer TOKEN.", challenge)
        if _bearer(request) is None:
            _check_own_page(request)
        if role == "read" and request.method not in SAFE_METHODS and request.scope["path"] != "/sign-out":
            raise HTTPException(403, "This token may only read.")

    async def _sign_in(self, request: Request) -> Response:
        if "origin" in request.headers or "sec-fetch-site" in request.headers:
            _check_own_page(request)
        form = parse_qs((await _read(request, LARGEST_FORM)).decode("latin-1"))
        if not (role := self._tokens.role_of_token(form.get("token", [""])[0])):
            await self._slow_down(request)
            return sign_in_page(is_wrong=True)
        return self._signed_in(request, role)

    def _signed_in(self, request: Request, role: Role) -> Response:
        reply, name, value = RedirectResponse("./", 303), self._tokens.cookie_name, self._tokens.cookies[role]
        reply.set_cookie(name, value, COOKIE_LIFE, secure=request.url.is_secure, httponly=True, samesite="strict")
        return reply

    async def _slow_down(self, request: Request) -> None:
        """The right token is never held up, or behind a proxy, where all share one address, anyone could stop it."""
        address = request.client.host if request.client else ""
        pacer = self._wrong.setdefault(address, Pacer(1 / TRY_COST, FREE_TRIES))
        self._wrong.move_to_end(address)
        if len(self._wrong) > MOST_ADDRESSES:
            self._wrong.popitem(last=False)
        if (wait := pacer.delay(LONGEST_PENALTY)) is None:
            raise HTTPException(429, "There have been too many wrong tokens from this address.")
        await asyncio.sleep(wait)

    @contextmanager
    def _room_for(self, request: Request, limit: int) -> Iterator[None]:
        """Counts the body until its request is answered. One of unknown length counts as the largest."""
        is_chunked = "transfer-encoding" in request.headers
        size = min(limit, limit if is_chunked else int(request.headers.get("content-length", 0)))
        if self._buffered + size > MOST_BUFFERED:
            raise HTTPException(429, "Too many large bodies are waiting. Try again in a moment.")
        self._buffered += size
        try:
            yield
        finally:
            self._buffered -= size


def _body_limit(method: str, path: str) -> int:
    """POST takes files, and the other methods JSON."""
    if method == "POST":
        return LARGEST_ZIP if path.endswith(".zip") else LARGEST_IMAGE
    return 0 if method == "GET" else LARGEST_JSON


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


async def _take_turn(pacer: Pacer) -> None:
    if (wait := pacer.delay(LONGEST_TURN)) is None:
        raise HTTPException(429, "Too many requests are waiting. Try again in a moment.")
    if wait:
        await asyncio.sleep(wait)


def _check_own_page(request: Request) -> None:
    """A browser sends the cookie for the pages of this host's other ports too, so it must say that the page is ours."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:
        is_own = site in ("same-origin", "none") or (request.method, request.scope["path"]) == ("GET", "/")
    elif origin:  # over plain HTTP, browsers send the other header to localhost alone
        is_own = origin.partition("://")[2] == request.headers.get("host")
    else:
        is_own = request.method in SAFE_METHODS
    if not is_own:
        raise HTTPException(403, "The cookie counts only on the site's own page. Send the token instead.")


async def _read(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is over {limit:,} bytes, which is this route's limit.")
    if "transfer-encoding" not in request.headers:
        if (length := int(request.headers.get("content-length", 0))) > limit:
            raise too_large
        if not length:
            return b""

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        return bytes(body)

    try:
        return await asyncio.wait_for(read(), LONGEST_UPLOAD)
    except asyncio.TimeoutError:
        raise HTTPException(408, f"The body took over {LONGEST_UPLOAD:g} seconds to come.") from None


def _check_depth(body: bytes) -> None:
    brackets = re.findall(rb"[\[\]{}]", JSON_TEXT.sub(b"", body))
    if max(itertools.accumulate(1 if each in b"[{" else -1 for each in brackets), default=0) > DEEPEST_JSON:
        raise HTTPException(413, f"The body is nested more than {DEEPEST_JSON} deep.")


def _replay(body: bytes, receive: Receive) -> Receive:
    """The body once, and then what else comes, which is the client's leaving."""
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
