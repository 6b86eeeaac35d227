"""Servers in processes of their own, on loopback, and a client for them.

Run as a module, it is River's default forest behind the routes and the framework of `jbels serve`.
That peer keeps nothing on disk.
"""

import asyncio
import contextlib
import http.client
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from jbels.serve import server
from jbels.serve.app import as_response


class Client:
    """One connection, which is kept open."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)

    def request(self, route: str, body: bytes | None = None) -> tuple[int, bytes]:
        method = "GET" if body is None else "POST"
        self.connection.request(method, f"/{route}", body, {"content-type": "application/json"})
        response = self.connection.getresponse()
        return response.status, response.read()

    def json(self, route: str, content: Any = None) -> Any:
        status, body = self.request(
            route, None if content is None else json.dumps(content).encode()
        )
        if status != 200:
            raise RuntimeError(f"/{route} answered {status}: {body!r}")
        return json.loads(body)

    def close(self) -> None:
        self.connection.close()


@contextlib.contextmanager
def running(module: str, *arguments: object) -> Iterator[tuple[subprocess.Popen, int]]:
    """Yield a server's process and its port once it is ready. It is killed at the end."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            printed = ""
            while not (found := re.search(r"http://127.0.0.1:(\d+)", printed)):
                if not (line := process.stderr.readline()):
                    raise RuntimeError(f"the server did not start: {printed}")
                printed += line
            yield process, int(found[1])
        finally:
            process.kill()


def jbels_serve(*arguments: object) -> contextlib.AbstractContextManager:
    return running("jbels", "serve", *arguments, "--port", 0)


def size_of(folder: Path) -> int:
    """Return the bytes in a folder whose files come and go."""
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def serve_river() -> None:
    from river.forest import ARFClassifier

    forest, waiting = ARFClassifier(seed=0), {}

    def predict(item: dict) -> dict:
        waiting[item["id"]] = item["features"]
        shares = forest.predict_proba_one(item["features"])
        best = max(shares, key=shares.__getitem__, default=None)
        return {"id": item["id"], "prediction": best, "probabilities": shares}

    def label(item: dict) -> dict:
        forest.learn_one(waiting.pop(item["id"]), item["label"])
        return {"id": item["id"], "status": 200}

    async def post(request: Request) -> Response:
        act, given = predict if request.url.path == "/predict" else label, await request.json()
        return as_response([*map(act, given)] if isinstance(given, list) else act(given))

    routes = [Route(path, post, methods=["POST"]) for path in ("/predict", "/label")]
    listener = server.listen("127.0.0.1", 0)
    print(server.url_of(listener), file=sys.stderr, flush=True)
    asyncio.run(server.new_server(Starlette(routes=routes)).serve([listener]))


if __name__ == "__main__":
    serve_river()
