"""The application in the test's own process, without a socket."""

import contextlib
from unittest import mock

import httpx
from anyio.from_thread import start_blocking_portal

import jbels
from jbels.serve.app import new_app
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.folder import open_folder
from jbels.serve.worker import Worker


class Local:
    def __init__(self, portal, worker, token):
        self.portal, self.worker, self.checkpointer = portal, worker, worker.checkpointer
        self.token = token or self.checkpointer.folder.token()
        transport = httpx.ASGITransport(new_app(worker, self.token, bool(token)))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000")

    def request(self, method, path, **options):
        return self.portal.call(lambda: self.client.request(method, path, **options))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request("POST", path, json=json, **options)


@contextlib.contextmanager
def serving(path, config=None, token=None, crash=False, accept_loss=False, **options):
    """With `crash` it ends without saving, as a killed server does."""
    with (
        open_folder(path, accept_loss) as folder,
        start_blocking_portal() as portal,
        # However busy the machine is, the page and the metrics are up to date.
        mock.patch("jbels.serve.worker.READING_SECONDS", 100),
    ):
        if folder.is_new:
            folder.begin(jbels.Online(config or jbels.KalmanBELS(), **options)._service, "")
        worker = Worker(checkpointer := Checkpointer(folder, folder.load()))
        checkpointer.preparer.close()
        try:
            checkpointer.start(checkpointer.service.state.rules)
            worker.ready, running = True, portal.start_task_soon(worker.run, lambda: None)
            try:
                yield Local(portal, worker, token)
            finally:
                if crash:
                    checkpointer.close = checkpointer._saver.shutdown
                portal.call(worker.stop)
                running.result()
        finally:
            checkpointer.service.engine.waiting.close()
