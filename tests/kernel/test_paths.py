"""Which path runs, that the runner compiles nothing on the kernel, and changing between the two."""

import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbels
from jbels import native
from tests.configs import KALMAN
from tests.kernel.cases import Case, fresh, needs_kernel, stream
from tests.learners.test_head_families import Cycles
from tests.streams import SHARED, drifting, needs_shared, on_jax_path, traced_apart
from tests.tables import as_csv

pytestmark = needs_kernel
XS, YS = drifting(1200, period=700)
# Runs commands in a new process, and prints the programs that XLA compiled for them.
COUNTING = """
import contextlib, io, shlex, sys
from jbels.cli.main import main
from tests.streams import counting_compiles
with counting_compiles() as compiles, contextlib.redirect_stdout(io.StringIO()):
    for line in sys.argv[1:]:
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            assert stop.code == 0, line
print(compiles)
"""
FLEET = "--task regression --time time --group series --horizon 14 --lags 14,21,28,364"
LOGS = {
    "data/electricity": "",
    "logs/cards": "--time time --delay 7d --categorical customer --categorical terminal",
    "logs/flights": "--time time --label-time landed",
    "logs/retail": "--time time --task regression --categorical customer",
    "logs/returns": "--time time --label-time known --categorical customer",
    "logs/headlines": "--time time",
    "logs/births": FLEET,
    "logs/products": FLEET,
}


def compiled_by(*commands):
    return subprocess.check_output([sys.executable, "-c", COUNTING, *commands], text=True).strip()


def calls_kernel(function, *arguments):
    return "ffi_call" in str(jax.make_jaxpr(function)(*arguments))


def test_the_commands_compile_nothing_while_classes_categories_and_members_arrive(file, tmp_path):
    rows = [
        [
            i,
            f"shop {i // 9}",
            "abcd"[i // 700],
            *XS[i % 1200].round(3),
            f"c{YS[i % 1200] + i // 300}",
        ]
        for i in range(2500)
    ]
    path, model = file(as_csv("t,shop,town,a,b,c,d,label", rows)), tmp_path / "m.npz"
    written = f"--predictions {tmp_path}/p.csv --explain 2"
    commands = [
        f"run {path} --checkpoint {model} --limit 1500 --importances",
        f"run {path} --checkpoint {model} --resume --limit 2500",
        f"predict {model} {path} --predictions {tmp_path}/q.csv",
        f"info {model}",
        f"run {path} --group town --time t --delay 20 --checkpoint {tmp_path}/f.npz",
        f"run {path} --target a --task regression --lags 2 --limit 300 {written} --intervals",
        f"sweep {path} --seeds 2 --limit 300",
    ]
    assert compiled_by(*commands) == "[]"


@needs_shared
def test_the_public_logs_compile_nothing():
    commands = (f"run {SHARED / name}.csv.gz --limit 6000 {more}" for name, more in LOGS.items())
    assert compiled_by(*commands) == "[]"


def test_the_count_sees_a_compilation(file):
    path = file(as_csv("a,b,label", [[*XS[i, :2], YS[i]] for i in range(50)]))
    assert compiled_by(f"run {path} --set chunk_size=2 --set trees=false") != "[]"


def test_what_the_kernel_cannot_run_takes_the_definition():
    chunk = jbels.Chunk(x=XS[:3], y=YS[:3])

    def loss(config):
        state = jbels.update(jbels.init(config, jax.random.key(0), 4, 3), chunk)
        return jbels.predict(state, XS[3:5]).proba[0, 0]

    assert calls_kernel(loss, KALMAN)
    assert not calls_kernel(jax.grad(loss), KALMAN)
    assert not calls_kernel(loss, dataclasses.replace(KALMAN, families=(Cycles((1,)),)))
    with jax.enable_x64():
        assert not calls_kernel(loss, KALMAN)
    with on_jax_path():
        assert not calls_kernel(loss, KALMAN)


@pytest.mark.slow
def test_derivatives_are_those_of_the_definition():
    def loss(ridge):
        config = dataclasses.replace(KALMAN, ridge=ridge)
        state = jbels.init(config, jax.random.key(0), 4, n_targets=1)
        chunks = jbels.chunked(XS[:40], XS[:40, 0] + XS[:40, 1], 4)
        return jnp.mean((jbels.scan(state, chunks)[1].prediction[..., 0] - chunks.y) ** 2)

    found = [float(jax.jit(derivative(loss))(2.0)) for derivative in (jax.grad, jax.jacfwd)]
    with on_jax_path():
        expected = float(jax.jit(jax.jacfwd(loss))(2.0))
    assert found == pytest.approx([expected] * 2, rel=1e-3) and expected != 0


@pytest.mark.slow
def test_a_state_changes_paths_in_mid_stream():
    rows = stream(case := Case(5, 3), 1500, 0)
    parts = [
        jbels.chunked(rows.x[i : i + 250], rows.y[i : i + 250, 0], 1) for i in range(0, 1500, 250)
    ]
    state, expected = fresh(case), []
    for chunks in parts:
        state, output = jbels.scan(state, chunks)
        expected.append(output.proba)
    with on_jax_path():
        defined = jax.jit(jbels.scan.__wrapped__).lower(fresh(case), parts[0]).compile()
    state, found = fresh(case), []
    for i, chunks in enumerate(parts):
        state, output = (defined if i % 2 else jbels.scan)(state, chunks)
        found.append(output.proba)
    assert np.abs(np.subtract(found, expected)).mean() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 45])
def test_a_model_changes_paths_with_its_waiting_rows(delay, tmp_path):
    def run(model, start, stop):
        rows = XS[start:stop], YS[start:stop]
        report = jbels.evaluate(model, *rows, delay=delay, probabilities=True)
        jbels.save(tmp_path / "m.npz", report.model)
        return report.proba, pickle.dumps(report.model)

    first, pickled = run(KALMAN, 0, 410)
    with on_jax_path():
        second, _ = run(pickle.loads(pickled), 410, 815)
    third, _ = run(jbels.load_model(tmp_path / "m.npz"), 815, 1200)
    expected = run(KALMAN, 0, 1200)[0]
    np.testing.assert_allclose(np.vstack([first, second, third]), expected, atol=5e-3)


def test_a_snapshot_is_not_changed_by_later_learning():
    first = jbels.evaluate(jbels.KalmanBELS(), XS[:300], YS[:300]).model
    before = jax.tree.map(np.array, first.state), first.predict_proba(XS[:9])
    wider = np.column_stack([XS, XS[:, 0]])[300:]
    jbels.evaluate(first, XS[300:], YS[300:] + 5)
    jbels.evaluate(first, [dict(enumerate(row)) for row in wider[:, :4]], YS[300:])
    assert jax.tree.all(
        jax.tree.map(np.array_equal, (first.state, first.predict_proba(XS[:9])), before)
    )


def test_a_missing_kernel_is_announced_and_one_that_is_off_is_not(monkeypatch, command):
    def init():
        return jax.make_jaxpr(lambda state: jbels.predict(state, XS[:1]))(fresh(Case(4, 3)))

    assert "Kernel" in (line := command("info")[1]) and "native" in line
    monkeypatch.setattr(native, "_has", lambda name: False)
    with on_jax_path():
        init()
    with (
        traced_apart("no kernel"),
        pytest.warns(UserWarning, match="without its native kernel.*slower"),
    ):
        init()
    assert "missing" in command("info")[1]
    monkeypatch.setenv("JBELS_KERNEL", "of")
    assert "JBELS_KERNEL must be one of" in command("info")[2]
