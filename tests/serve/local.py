"""The application in the test's own process, without a socket."""

import asyncio
import contextlib

import httpx
from anyio.from_thread import start_blocking_portal

import jbels
from jbels.serve.app import new_app
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.folder import open_folder
from jbels.serve.worker import Worker
from tests.live.feeds import SMALL


class Local:
    def __init__(self, portal, worker, token):
        self.portal, self.worker, self.checkpointer = portal, worker, worker.checkpointer
        transport = httpx.ASGITransport(new_app(worker, token))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000")

    def request(self, method, path, **options):
        return self.portal.call(lambda: self.client.request(method, path, **options))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request("POST", path, json=json, **options)

    def post_together(self, path, bodies):
        async def together():
            return await asyncio.gather(*(self.client.post(path, json=body) for body in bodies))

        return self.portal.call(together)


@contextlib.contextmanager
def serving(path, config=SMALL, token=None, crash=False, **options):
    """With `crash` it ends without saving, as a killed server does."""
    with open_folder(path) as folder, start_blocking_portal() as portal:
        if folder.is_new:
            folder.begin(jbels.Online(config, **options)._service, "")
        worker = Worker(checkpointer := Checkpointer(folder, folder.load()))
        checkpointer.preparer.close()
        checkpointer.start(checkpointer.service.state.rules)
        running = portal.start_task_soon(worker.run)
        try:
            yield Local(portal, worker, token)
        finally:
            if crash:
                checkpointer.close = checkpointer._saver.shutdown
            portal.call(worker.stop)
            running.result()
