"""`jbels info`."""

import json

import jax

import jbels
from jbels import native
from jbels.cli import options
from jbels.cli.terminal import print_lines, printable
from jbels.data.encoding.roles import listed
from jbels.features.series import Series
from jbels.storage import checkpoint
from jbels.storage.archive import Json

FIGURES = ("accuracy", "Accuracy"), ("mae", "MAE")


def info_command(given: options.Info) -> None:
    if given.checkpoint is None:
        return _print_installation(given.as_json)
    facts = _facts(checkpoint.read(given.checkpoint))
    if given.as_json:
        print(json.dumps(facts))
        return
    settings = " ".join(f"{name}={value}" for name, value in facts["config"].items())
    sizes = [f"{count:,} {name[2:]}" for name, count in facts["shape"].items() if count]
    lines = [
        ("Format", f"version {facts['format_version']}, written by jbels {facts['jbels']}"),
        ("Learner", f"{facts['learner']}, with room for {' and '.join(sizes)}"),
        ("Settings", settings),
    ]
    if "rows" not in facts:
        lines.append(("Columns", "none: this is a bare state, for jbels.load"))
    else:
        lines.append(("Target", f"{listed(facts['target'])} ({facts['task']})"))
        lines += [("Labels", listed([*map(str, facts["labels"])]))] if facts["labels"] else []
        for kind in dict.fromkeys(facts["columns"].values()):
            names = [name for name, its in facts["columns"].items() if its == kind]
            lines.append((f"{kind.capitalize()} columns", listed(names)))
        lines += [("Members", listed([*map(str, facts["members"])]))] if facts["members"] else []
        lines += [("Series", f"{facts['n_series']:,}")] if facts["n_series"] else []
        for key, label in ("missing", "Missing"), ("not_missing", "Not missing"):
            lines += [(label, listed(facts[key]))] if facts[key] else []
        steps = f"{', '.join(map(str, facts['lag_steps']))} steps back" * bool(facts["lag_steps"])
        lines += [("Lags", steps or str(facts["lags"]))] if facts["lags"] else []
        lines += [("Horizon", f"{facts['horizon']:,} steps")] if facts["horizon"] else []
        policy = ", ".join(f"{name.replace('_', ' ')} {v:g}" for name, v in facts["policy"].items())
        lines += [("Flags", f"class {facts['positive']}, by {policy}")] if policy else []
        lines += [("Learned", f"{s['rows']:,} rows of {s['name']}") for s in facts["sources"]]
        lines += [
            (label, f"{facts[key]:.6g} in its last run")
            for key, label in FIGURES
            if facts.get(key) is not None
        ]
    print_lines([(label, printable(text)) for label, text in lines])


def _print_installation(as_json: bool) -> None:
    facts = {"jbels": jbels.__version__, "JAX": f"{jax.__version__}, on {jax.default_backend()}"}
    facts |= {"Kernel": native.describe(), "Threads": str(native.n_threads())}
    if as_json:
        print(json.dumps({name.lower(): value for name, value in facts.items()}))
    else:
        print_lines([*facts.items()])


def _facts(saved: checkpoint.Checkpoint) -> Json:
    state = saved.header["state"]
    facts = {
        "format_version": saved.header["version"],
        "jbels": saved.header["jbels"],
        "learner": type(saved.state.config).__name__,
        "model": state["learner"],
        "config": state["config"],
        "shape": state["shape"],
    }
    if (runner := saved.runner) is None:
        return facts
    encoder, series = runner.encoder, runner.lags.series or Series()
    policy = vars(runner.alerts.policy) if runner.alerts else {}
    figures = saved.run.progress.metrics.figures(encoder.labels) if saved.run else {}
    return facts | {
        "task": encoder.roles.task,
        "target": encoder.roles.target,
        "labels": encoder.labels.array().tolist(),
        "members": runner.members.array().tolist() if runner.members else [],
        "n_series": len(runner.panel_queue.panel.keys.values) if runner.panel_queue else 0,
        "missing": encoder.roles.missing,
        "not_missing": encoder.roles.not_missing,
        "lags": runner.lags.count,
        "lag_steps": [*series.lags],
        "horizon": series.horizon,
        "positive": runner.positive,
        "policy": {name: value for name, value in policy.items() if value is not None},
        "columns": {name: f.reading or f.kind for name, f in encoder.features.fields.items()},
        "rows": runner.rows,
        "sources": [{"name": source.name, "rows": source.rows} for source in runner.sources],
        **{
            key: figures[key]
            for key, _ in FIGURES
            if figures.get("labelled_rows") and key in figures
        },
    }
