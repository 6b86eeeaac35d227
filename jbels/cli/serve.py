"""`jbels serve`."""

import contextlib
import hashlib
import logging
import os

from jbels.cli.serve_options import Serve
from jbels.cli.settings import answer_options_of, config_of, keep_compiled_programs, roles_of
from jbels.cli.starting import check_config
from jbels.cli.terminal import say
from jbels.core.extras import require
from jbels.data.encoding.categories import as_written
from jbels.engine.model import Model
from jbels.live import starting
from jbels.live.rules import Rules
from jbels.live.service import Service
from jbels.serve.checkpointer import Checkpointer
from jbels.serve.folder import WAITING, Folder, open_folder
from jbels.serve.retention import Retain
from jbels.storage.checkpoint import load_model


def serve_command(given: Serve) -> None:
    for package in "starlette", "uvicorn", "prometheus_client", "jinja2":
        require(package, "serve")
    from jbels.serve import guard, server

    token = guard.token_for(given.host, os.environ.get("JBELS_TOKEN"))
    logging.basicConfig(format="jbels: %(message)s")
    Retain().changed(given.retain or ())
    keep_compiled_programs()
    with (
        open_folder(given.folder, given.accept_loss) as folder,
        server.listen(given.host, given.port) as listener,
    ):
        service = _begin(given, folder) if folder.is_new else _go_on(given, folder)
        # Bad options are refused here, and good ones taken once the journal has been replayed.
        (answer_options := answer_options_of(given)).applied_to(service.engine.runner)
        checkpointer = Checkpointer(folder, service, answer_options, given.retain or ())
        url = server.url_of(listener)

        def announce() -> None:
            engine = checkpointer.service.engine
            state = f"{engine.rows:,} rows, {len(engine.waiting):,} waiting"
            say("note", f"serving {given.folder} at {url} ({state})")

        server.serve(checkpointer, _rules(given, checkpointer.service), listener, token, announce)
    say("note", f"stopped, and saved in {given.folder}")


def _begin(given: Serve, folder: Folder) -> Service:
    service = starting.start(
        load_model(given.start_from) if given.start_from else config_of(given)[0],
        roles_of(given),
        classes=map(as_written, given.classes or []),
        seed=given.seed or 0,
        lags=given.lags,
        horizon=given.horizon,
        season=given.season,
        answer_options=answer_options_of(given),
        spill_path=folder.path / WAITING,
    )
    check_config(given, service.engine.runner)
    service.set_rules(_rules(given, service))
    folder.begin(service, _digest(given))
    return service


def _go_on(given: Serve, folder: Folder) -> Service:
    """The command that began a folder may be given again, but not one for another model."""
    service = folder.load()
    if (digest := _digest(given)) and folder.journal.version and digest != folder.journal.origin:
        raise ValueError(
            f"{given.folder} holds a model that did not begin as {given.start_from} is now: "
            "leave --from out to go on with it, or name a new folder"
        )
    runner, metrics = service.engine.runner, service.state.metrics.progress.metrics
    check_config(given, runner)
    starting.check_fits(Model(runner), roles_of(given), given.lags)
    key_for = runner.encoder.labels.key_for
    differs = {
        "seed": given.seed not in (None, runner.delay.seed) and not given.start_from,
        "positive": key_for(given.positive)
        not in (None, key_for(getattr(metrics, "positive", None)))
        and not answer_options_of(given).policy,
        "class": not {*map(key_for, given.classes or [])} <= runner.encoder.labels.index.keys(),
    }
    for name in filter(differs.get, differs):
        raise ValueError(f"--{name} differs from that with which {given.folder} began")
    return service


def _rules(given: Serve, service: Service) -> Rules:
    names: tuple[str, ...] = "max_waiting", "max_columns", "max_classes", "max_model_mb"
    names += "new_classes", "new_columns", "new_keys"
    return service.state.rules.changed(
        given.expire,
        default_label=as_written(given.default_label),
        **{name: vars(given)[name] for name in names},
    )


def _digest(given: Serve) -> str:
    """A checkpoint that has been deleted since does not keep a server from starting again."""
    if given.start_from:
        with contextlib.suppress(FileNotFoundError), given.start_from.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
