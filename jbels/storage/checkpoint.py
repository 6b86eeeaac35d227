"""Save and load states, models and unfinished runs."""

import copy
import dataclasses
import importlib.metadata
import os
from pathlib import Path
from typing import Any

from jbels.evaluation.engines import Solo, fleet_of
from jbels.evaluation.model import Model, plain_config
from jbels.storage import archive, records, states


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What a file holds. `state` lacks the rows that wait in `model`, if there is one."""

    header: dict[str, Any]
    state: Any
    model: Model | None
    run: dict[str, Any] | None


def save(path: str | os.PathLike, state: Any) -> None:
    """Write a state or a `Model` to one `.npz` file. A failure leaves an older file whole."""
    write(Path(path), state)


def load(path: str | os.PathLike) -> Any:
    """Return the state in a checkpoint, whether it was saved alone or as part of a model."""
    checkpoint = read(Path(path))
    return checkpoint.state if checkpoint.model is None else checkpoint.model.state


def load_model(path: str | os.PathLike) -> Model:
    """Return the model in a checkpoint from `jbels run`, or from `save` with a `Model`."""
    model = read(Path(path)).model
    if model is None:
        raise ValueError(
            f"{path} holds a state without columns or labels: open it with jbels.load, "
            "or save report.model rather than report.state"
        )
    return model


def write(path: Path, saved: Any, run: dict[str, Any] | None = None) -> None:
    arrays: archive.Arrays = {}
    header: dict[str, Any] = {"jbels": importlib.metadata.version("jbels")}
    if isinstance(saved, Model):
        driver = copy.copy(saved._driver)
        vars(driver).update(engine=None, config=None)
        parts = {"encoder": saved._encoder, "driver": driver, "sources": saved._sources}
        header["model"] = records.pack(parts, "model", arrays)
        header["run"] = records.pack(run, "run", arrays)
        saved = saved._driver.engine.state
    header["state"] = states.pack(saved, arrays)
    archive.write(path, header, arrays)


def read(path: Path) -> Checkpoint:
    header, arrays = archive.read(path)
    states.warn_of_rounding(arrays)
    try:
        with archive.naming_damage(path):
            state = states.unpack(header["state"], arrays)
            parts, run = (records.unpack(header.get(name), arrays) for name in ("model", "run"))
            if parts is None:
                return Checkpoint(header, state, None, None)
            driver = parts["driver"]
            driver.engine = Solo(state) if driver.members is None else fleet_of(state)
            driver.config = plain_config(driver.engine.member(0).config)
            return Checkpoint(header, state, Model(parts["encoder"], driver, parts["sources"]), run)
    except states.UnknownField as error:
        raise ValueError(
            f"{path} is from a newer jbels, which has {error}; upgrade jbels"
        ) from None
