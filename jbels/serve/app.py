"""The routes."""

import functools
import io
import json
import secrets
import time

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from jbels.engine.model import Model
from jbels.serve import openapi
from jbels.serve.calls import MAX_BODY_BYTES, Call, Kind, Refusal, answer_to
from jbels.serve.guard import Guard
from jbels.serve.metrics import CONTENT_TYPE, Metrics
from jbels.serve.page import Page
from jbels.serve.worker import Worker
from jbels.storage import archive, checkpoint


def new_app(worker: Worker, token: str | None) -> ASGIApp:
    checkpointer, metrics = worker.checkpointer, Metrics(worker)
    page = Page(worker, metrics.traffic)

    async def post(kind: Kind, request: Request) -> Response:
        started = time.perf_counter()
        try:
            body = await read_body(request)
            call = Call(kind, time.time(), secrets.token_hex(12), body)
            answers = [*map(answer_to, call.items, await worker.submit(call))]
        except Refusal as refusal:
            metrics.count(kind, [refusal.status], time.perf_counter() - started)
            raise
        statuses = [answer.get("status", 200) for answer in answers]
        metrics.count(kind, statuses, time.perf_counter() - started)
        return as_response(answers) if call.is_list else as_response(answers[0], statuses[0])

    async def report(request: Request) -> Response:
        return as_response(
            await worker.between_requests(lambda: checkpointer.service.report().to_dict())
        )

    async def model(request: Request) -> Response:
        snapshot = await worker.between_requests(lambda: checkpointer.service.model())
        headers = {"content-disposition": 'attachment; filename="model.npz"'}
        content = await run_in_threadpool(_as_bytes, snapshot)
        return Response(content, 200, headers, "application/octet-stream")

    async def scrape(request: Request) -> Response:
        return Response(await worker.between_requests(metrics.text), media_type=CONTENT_TYPE)

    async def health(request: Request) -> Response:
        ready = worker.ready and not checkpointer.fault
        return as_response({"ready": ready}, 200 if ready else 503)

    async def schema(request: Request) -> Response:
        return as_response(openapi.document(secured=token is not None))

    async def status(request: Request) -> Response:
        return HTMLResponse(await page.html())

    kinds: list[Kind] = ["predict", "label", "learn"]
    routes = [Route(f"/{k}", functools.partial(post, k), methods=["POST"]) for k in kinds]
    pages = {"": status, "report": report, "model": model, "metrics": scrape, "healthz": health}
    routes += [Route(f"/{path}", get) for path, get in (pages | {"openapi.json": schema}).items()]
    handlers = {Refusal: _refused, HTTPException: _refused}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(413, f"it is longer than {MAX_BODY_BYTES:,} bytes", "body")
    except ClientDisconnect:
        raise Refusal(400, "it was cut short", "body") from None
    return bytes(body)


def as_response(content: object, status: int = 200) -> Response:
    headers = {"retry-after": "1"} if status in (429, 503) else None
    return Response(json.dumps(content) + "\n", status, headers, "application/json")


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return as_response(error.as_json(), error.status)
    assert isinstance(error, HTTPException)
    cause = f"there is no {request.method} {request.scope['path'][:80]}; see /openapi.json"
    response = as_response(Refusal(error.status_code, cause).as_json(), error.status_code)
    response.headers.update(error.headers or {})
    return response


def _as_bytes(model: Model) -> memoryview:
    np.savez(file := io.BytesIO(), **archive.members(*checkpoint.pack_model(model)))
    return file.getbuffer()
