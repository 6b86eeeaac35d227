"""The application in the test's own process, without a socket."""

import contextlib
import time
from unittest import mock

import httpx
import jinja2
from anyio.from_thread import start_blocking_portal

import jbels
from jbels.serve import rebuild
from jbels.serve.app import new_app
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.folder import open_folder
from jbels.serve.worker import Worker

_compile, _compiled = jinja2.Environment.compile, {}


def _compile_once(environment, source, *others):
    """Else the page would take longer than all the rest of a server's start."""
    if source not in _compiled:
        _compiled[source] = _compile(environment, source, *others)
    return _compiled[source]


class Local:
    def __init__(self, portal, worker, token):
        self.portal, self.worker, self.checkpointer = portal, worker, worker.checkpointer
        self.token = token or self.checkpointer.folder.token()
        with mock.patch.object(jinja2.Environment, "compile", _compile_once):
            transport = httpx.ASGITransport(new_app(worker, self.token, bool(token)))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000")

    def request(self, method, path, **options):
        return self.portal.call(lambda: self.client.request(method, path, **options))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request("POST", path, json=json, **options)

    def on_its_thread(self, function):
        return self.portal.call(self.worker.between_requests, function)

    def model(self):
        return self.on_its_thread(lambda: self.checkpointer.service.model())

    def status(self):
        return self.on_its_thread(self.checkpointer.status)

    def take_snapshot(self):
        folder = self.checkpointer.folder
        self.on_its_thread(lambda: folder.take_snapshot(self.checkpointer.service))

    def rebuilt(self):
        """Wait until no correction is pending, or a rebuild has failed. Returns the status."""
        deadline = time.monotonic() + 300
        while (status := self.status()).pending_corrections and not status.rebuild_fault:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return status


@contextlib.contextmanager
def serving(
    path, config=None, token=None, crash=False, accept_loss=False, retain=(), rules=None, **options
):
    """With `crash` it ends without saving, as a killed server does."""
    with (
        open_folder(path, accept_loss) as folder,
        start_blocking_portal() as portal,
        # However busy the machine is, the page and the metrics are up to date.
        mock.patch("jbels.serve.worker.READING_SECONDS", 100),
        # A process would take seconds to start.
        mock.patch.object(rebuild.Rebuilder, "_in_process", staticmethod(rebuild.rebuild)),
        mock.patch("jbels.serve.checkpointer.TIDY_SECONDS", 0.05),
        mock.patch.object(rebuild, "GATHER_SECONDS", 0),
    ):
        if folder.is_new:
            folder.begin(jbels.Online(config or jbels.KalmanBELS(), **options)._service, "")
        worker = Worker(checkpointer := Checkpointer(folder, folder.load(), retain=retain))
        checkpointer.preparer.close()
        try:
            checkpointer.start(rules or checkpointer.service.state.rules)
            worker.ready, running = True, portal.start_task_soon(worker.run, lambda: None)
            try:
                yield Local(portal, worker, token)
            finally:
                if crash:
                    checkpointer.close = checkpointer.stop_work
                portal.call(worker.stop)
                running.result()
        finally:
            checkpointer.service.engine.waiting.close()
