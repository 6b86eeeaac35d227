"""The manual's pictures, from the ledgers."""

from functools import partial
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import jbels
from experiments import grids
from experiments.common import STORED
from experiments.entrants import MOA
from experiments.logs import LOGS, TIMED
from experiments.ordinary import CLASSES
from experiments.runs import Bench
from experiments.tables import geometric_mean, ranking

COLOURS = {"KalmanBELS": "C0", "BELS": "C1", "SRP": "C2", "DWM": "C4"}
AHEAD, BEHIND = "#1f6fb2", "#d1491f"


class Lead(NamedTuple):
    """KalmanBELS beside one peer.

    Attributes:
        points: Its lead on each data set: in points of a score, or in percent of the peer's error.
        speed: How many times as fast it is in the median, where both were timed in one run.
    """

    points: pd.Series
    speed: float | None = None


def leads(bench: Bench) -> dict[str, dict[str, Lead]]:
    found = {
        "Logs of events †": _on_logs(bench),
        "Many series †": _on_panels(),
        "Ordinary tables †": _on_tables(bench),
    }
    speeds = pd.read_csv(STORED / "tables" / "peer-speed.csv", index_col=[0, 1]).Ratio
    for title, grid in ("Drifting streams †", grids.FIRST), ("Held-out streams", grids.HELD_OUT):
        scores, speed = (
            grid.table(bench),
            speeds["electricity", "KalmanBELS"] if grid is grids.FIRST else None,
        )
        best = scores[[*MOA]].max(axis=1)
        found[title] = {
            "River's default forest": Lead(scores.KalmanBELS - scores["River ARF"], speed),
            f"MOA, the best of {len(MOA)} learners": Lead(scores.KalmanBELS - best),
        }
    return found


def _on_logs(bench: Bench) -> dict[str, Lead]:
    lines = bench.ledger("logs").frame().pivot(index="log", columns="learner")
    is_error = [LOGS[log][0] == "mae" for log in lines.index]

    def beside(peer: str) -> Lead:
        ours, theirs = lines.score.KalmanBELS, lines.score[peer]
        points = 100 * (ours - theirs).mask(is_error, 1 - ours / theirs)
        speeds = lines.seconds[peer] / lines.seconds.KalmanBELS
        return Lead(points, speeds.median() if peer in TIMED else None)

    return {
        "LightGBM on the raw columns": beside("LightGBM"),
        "LightGBM on jbels's features": beside("LightGBM with history"),
    }


def _on_panels() -> dict[str, Lead]:
    errors = pd.read_csv(STORED / "tables" / "panels-accuracy.csv")[["births", "products"]]
    seconds = pd.read_csv(STORED / "tables" / "panels-scale.csv")["Processor seconds"]
    points = 100 * (1 - errors.iloc[0] / errors.iloc[1])
    return {"A global LightGBM": Lead(points, seconds[1] / seconds[0])}


def _on_tables(bench: Bench) -> dict[str, Lead]:
    lines = bench.ledger("ordinary").frame().pivot(index="table", columns="learner")
    ours, theirs = lines.score.KalmanBELS, lines.score.LightGBM
    points = (ours - theirs).where(ours.index.isin(CLASSES), 100 * (1 - ours / theirs))
    speeds = lines.seconds.LightGBM / lines.seconds.KalmanBELS
    return {"LightGBM, refitted": Lead(points, speeds.median())}


def beside_peers(bench: Bench) -> Figure:
    """The README's picture: a dot for each data set, at the default learner's lead over a peer."""
    figure, ax = plt.subplots(figsize=(8.6, 4.9))
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.06)
    beside = partial(
        ax.annotate, xycoords=("axes fraction", "data"), textcoords="offset points", va="center"
    )
    y = 0.0
    for title, peers in leads(bench).items():
        beside(title, (0, y), (-180, 0), weight="bold")
        for peer, (lead, speed) in peers.items():
            y += 1
            # Neighbours take turns among three heights, so that none hides another.
            heights = y + 0.22 * (np.arange(len(lead)) % 3 - 1)
            values = np.sort(lead)
            ax.axhspan(y - 0.44, y + 0.44, color="0.95", linewidth=0)
            ax.scatter(values, heights, 24, np.where(values > 0, AHEAD, BEHIND), lw=0, zorder=3)
            beside(peer, (0, y), (-172, 0))
            beside(f"{(lead > 0).sum()} of {len(lead)}", (1, y), (8, 0))
            beside(f"{speed:.1f} times" if speed else "", (1, y), (122, 0), ha="right")
        y += 1.15
    beside("Ahead on", (1, 0), (8, 0), weight="bold")
    beside("Speed", (1, 0), (122, 0), ha="right", weight="bold")
    ax.annotate("behind ", (0, 0), ha="right", va="center", color=BEHIND)
    ax.annotate(" jbels is ahead", (0, 0), va="center", color=AHEAD)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.set_xscale("symlog", linthresh=2)
    ticks = [-10, -5, -2, 0, 2, 5, 10, 20, 50]
    ax.set_xticks(ticks, map(str, ticks))
    ax.set(ylim=(y - 0.55, -0.5), yticks=[], xlim=(-12, 80))
    ax.set_xlabel("Points of score, or percent of error; a dot is one data set")
    ax.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle("jbels's default learner beside its peers, on the same rows", weight="bold")
    note = "† Its settings were chosen with these in view. The peers were not tuned for them."
    figure.supxlabel(note, size=9, color="0.3")
    return figure


def curves(bench: Bench) -> Figure:
    """The paper's Figure 2: accuracy along each stream."""
    lines = grids.CURVES.lines(bench)
    streams = lines.groupby("stream", sort=False)
    size = (8, 0.6 + 2.2 * len(streams))
    figure, axes = plt.subplots(len(streams), figsize=size, layout="constrained", squeeze=False)
    for ax, (stream, runs) in zip(axes[:, 0], streams, strict=True):
        for run in runs.itertuples():
            values = np.array(run.curve.split(), float)
            ends = np.linspace(0, run.rows, len(values) + 1)[1:]
            ax.plot(ends, values, color=COLOURS[run.learner], linewidth=1.3, label=run.learner)
        ax.set(title=stream, ylabel="Accuracy (%)", xlim=(0, runs.rows.max()))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        ax.grid(linewidth=0.4, alpha=0.5)
    ax.set_xlabel("Rows")
    figure.legend(handles=ax.lines, loc="outside upper center", ncols=4, frameon=False)
    return figure


def rank_bars(bench: Bench) -> Figure:
    """The paper's Figure 3: mean ranks by accuracy and by run time."""
    rankings = _rankings(bench)
    names = list(rankings["Accuracy"].mean_ranks)
    figure, ax = plt.subplots(figsize=(8, 3.2), layout="constrained")
    for shift, (title, own) in zip((-0.2, 0.2), rankings.items(), strict=True):
        ranks = [own.mean_ranks[name] for name in names]
        bars = ax.bar(np.arange(len(names)) + shift, ranks, 0.4, label=title)
        ax.bar_label(bars, fmt="%.1f", size=8)
    ax.set_xticks(range(len(names)), [name.replace(" with", "\nwith") for name in names], size=9)
    ax.set(ylabel="Mean rank (1 is best)", ylim=(0, len(names) + 0.6))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def critical_differences(bench: Bench) -> Figure:
    """The paper's Figure 4."""
    figure, axes = plt.subplots(1, 2, figsize=(11.5, 4), layout="constrained")
    for ax, (title, own) in zip(axes, _rankings(bench).items(), strict=True):
        jbels.plot.critical_difference(own, ax).set_xlabel(f"Mean rank by {title.lower()}")
    return figure


def accuracy_and_speed(bench: Bench) -> Figure:
    speeds = geometric_mean(grids.SPEED.table(bench))
    accuracies = grids.BESIDE_SPEED.table(bench)
    figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for name, speed in speeds.items():
        point, ours = (speed, accuracies[name].mean()), name in grids.WHOLE.learners
        ax.scatter(*point, s=60 if ours else 30, color=COLOURS[name] if ours else "grey", zorder=3)
        label = name if ours or "River" in name else f"MOA {name}"
        weight = "bold" if ours else "normal"
        ax.annotate(label, point, (7, -3), textcoords="offset points", size=9, weight=weight)
    ax.set(xscale="log", xlim=(speeds.min() / 1.6, speeds.max() * 20))
    ax.set(xlabel="Rows a second on one core, once compiled (geometric mean)")
    ax.set_ylabel(f"Mean accuracy, {len(accuracies)} streams (%)")
    ax.margins(y=0.1)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(linewidth=0.4, alpha=0.5)
    return figure


def _rankings(bench: Bench) -> dict[str, jbels.Ranking]:
    speeds = grids.SPEED.table(bench)
    accuracies = grids.BESIDE_SPEED.table(bench)
    return {"Accuracy": ranking(accuracies), "Run time": ranking(speeds)}
