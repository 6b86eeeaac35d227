"""The routes."""

import asyncio
import dataclasses
import functools
import io
import json
import secrets
import time
from collections.abc import Callable

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from jbels.engine.model import Model
from jbels.serve import openapi
from jbels.serve.calls import MAX_BODY_BYTES, Call, Kind, Refusal
from jbels.serve.guard import Guard
from jbels.serve.metrics import CONTENT_TYPE, Metrics
from jbels.serve.page import Page
from jbels.serve.worker import Worker
from jbels.storage import archive, checkpoint

# All bodies that are being received or wait for the model have so many bytes at most. Small ones
# get in regardless, so that stalled uploads do not keep them out.
MAX_HELD_BYTES, SMALL_BODY_BYTES = 64_000_000, 16_384
# A body must arrive within so long.
BODY_SECONDS = 30
HEADERS = {408: {"connection": "close"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


def new_app(worker: Worker, token: str, secured: bool) -> ASGIApp:
    """If it is `secured`, every request needs the token."""
    checkpointer, metrics = worker.checkpointer, Metrics(worker)
    page, held_bytes = Page(worker, metrics.traffic), 0

    async def receive_into(parts: list[bytes], request: Request) -> None:
        nonlocal held_bytes
        size, has_more = 0, True
        while has_more:
            if (message := await request.receive())["type"] == "http.disconnect":
                raise Refusal(400, "it was cut short", "body")
            parts.append(part := message.get("body", b""))
            has_more = message.get("more_body", False)
            size, held_bytes = size + len(part), held_bytes + len(part)
            if size > MAX_BODY_BYTES:
                raise Refusal(413, f"it is longer than {MAX_BODY_BYTES:,} bytes", "body")
            if held_bytes > MAX_HELD_BYTES and size > SMALL_BODY_BYTES:
                raise Refusal(429, f"the server holds {held_bytes:,} bytes of bodies; try again")

    async def post(kind: Kind, request: Request) -> Response:
        nonlocal held_bytes
        started, parts = time.perf_counter(), list[bytes]()
        try:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    await receive_into(parts, request)
            except TimeoutError:
                raise Refusal(408, f"it did not arrive within {BODY_SECONDS} s", "body") from None
            parts = [b"".join(parts)]
            nonce = secrets.token_hex(12) if kind == "predict" else ""
            call = Call(kind, time.time(), nonce, parts[0])
            answers = await worker.submit(call)
        except Refusal as refusal:
            metrics.count(kind, [refusal.as_json()], time.perf_counter() - started)
            return as_response(refusal.as_json(), refusal.status)
        finally:
            held_bytes -= sum(map(len, parts))
            parts.clear()
        metrics.count(kind, answers, time.perf_counter() - started, call.void)
        if call.is_list:
            return as_response(answers)
        return as_response(answers[0], answers[0].get("status", 200))

    async def report(request: Request) -> Response:
        def read() -> dict:
            return checkpointer.service.report().to_dict() | dataclasses.asdict(
                checkpointer.status()
            )

        return as_response(await worker.between_requests(read))

    async def model(request: Request) -> Response:
        snapshot = await worker.between_requests(lambda: checkpointer.service.model())
        headers = {"content-disposition": 'attachment; filename="model.npz"'}
        content = await run_in_threadpool(_as_bytes, snapshot)
        return Response(content, 200, headers, "application/octet-stream")

    async def scrape(request: Request) -> Response:
        return Response(await metrics.text(), media_type=CONTENT_TYPE)

    async def health(request: Request) -> Response:
        if trouble := worker.trouble:
            # Anyone may ask, and a fault names the folder.
            cause = "the journal cannot be written" if trouble == checkpointer.fault else trouble
            return as_response({"ready": False, "cause": cause}, 503)
        return as_response({"ready": True})

    async def schema(request: Request) -> Response:
        return as_response(openapi.document(secured))

    async def status(request: Request) -> Response:
        return HTMLResponse(await page.html())

    kinds: list[Kind] = ["predict", "label", "learn"]
    routes = [Route(f"/{k}", functools.partial(post, k), methods=["POST"]) for k in kinds]
    pages = {"": status, "report": report, "model": model, "metrics": scrape, "healthz": health}
    routes += [Route(f"/{path}", get) for path, get in (pages | {"openapi.json": schema}).items()]
    refused = functools.partial(_refused, count := metrics.traffic.refuse)
    handlers = {Refusal: refused, HTTPException: refused}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token, secured, count)


def as_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content) + "\n", status, HEADERS.get(status), "application/json")


async def _refused(count: Callable[[dict], None], request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return as_response(error.as_json(), error.status)
    assert isinstance(error, HTTPException)
    cause = f"there is no {request.method} {request.scope['path'][:80]}; see /openapi.json"
    response = as_response(answer := Refusal(error.status_code, cause).as_json(), error.status_code)
    if request.method == "POST":
        count(answer)
    response.headers.update(error.headers or {})
    return response


def _as_bytes(model: Model) -> memoryview:
    np.savez(file := io.BytesIO(), **archive.members(*checkpoint.pack_model(model)))
    return file.getbuffer()
