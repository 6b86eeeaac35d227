"""The manual's pictures, from the ledgers."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import jbels
from experiments import grids
from experiments.entrants import MOA
from experiments.ordinary import CLASSES
from experiments.runs import Bench
from experiments.tables import geometric_mean, ranking

COLOURS = {"KalmanBELS": "C0", "BELS": "C1", "SRP": "C2", "DWM": "C4"}
AHEAD, BEHIND = "#1f6fb2", "#d1491f"


def leads(bench: Bench) -> dict[str, dict[str, pd.Series]]:
    """Return KalmanBELS's accuracy less a peer's, on each table or stream that both have run."""
    lines = bench.ledger("ordinary").frame()
    tables = lines.pivot(index="table", columns="learner", values="score").loc[CLASSES]
    peers = {
        "Ordinary tables †": {
            "LightGBM, refitted as rows come": tables.KalmanBELS - tables.LightGBM,
            "MOA, the best of 2 ensembles": tables.KalmanBELS - tables[["SRP", "SGBT"]].max(axis=1),
        }
    }
    for title, grid in ("Drifting streams †", grids.FIRST), ("Held-out streams", grids.HELD_OUT):
        scores = grid.table(bench)
        best = scores[[*MOA]].max(axis=1)
        peers[title] = {
            "River's default forest": scores.KalmanBELS - scores["River ARF"],
            f"MOA, the best of {len(MOA)} learners": scores.KalmanBELS - best,
        }
    return {title: {k: v.dropna() for k, v in own.items()} for title, own in peers.items()}


def beside_peers(bench: Bench) -> Figure:
    """The README's picture: a dot for each data set, at the default learner's lead over a peer."""
    figure, ax = plt.subplots(figsize=(8.6, 3.7))
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.06)
    beside = partial(
        ax.annotate, xycoords=("axes fraction", "data"), textcoords="offset points", va="center"
    )
    y = 0.0
    for title, peers in leads(bench).items():
        beside(title, (0, y), (-180, 0), weight="bold")
        for peer, lead in peers.items():
            y += 1
            # Neighbours take turns among three heights, so that none hides another.
            heights = y + 0.22 * (np.arange(len(lead)) % 3 - 1)
            values = np.sort(lead)
            ax.axhspan(y - 0.44, y + 0.44, color="0.95", linewidth=0)
            ax.scatter(values, heights, 24, np.where(values > 0, AHEAD, BEHIND), lw=0, zorder=3)
            beside(peer, (0, y), (-172, 0))
            beside(f"{(lead > 0).sum()} of {len(lead)}", (1, y), (8, 0))
            beside(f"{lead.mean():+.1f}", (1, y), (106, 0), ha="right")
        y += 1.15
    beside("Ahead on", (1, 0), (8, 0), weight="bold")
    beside("Mean", (1, 0), (106, 0), ha="right", weight="bold")
    ax.annotate("behind ", (0, 0), ha="right", va="center", color=BEHIND)
    ax.annotate(" jbels is ahead", (0, 0), va="center", color=AHEAD)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.set(ylim=(y - 0.55, -0.5), yticks=[], xlim=(min(ax.get_xlim()[0], -4.5), None))
    ax.set_xlabel("Points of accuracy over the peer; a dot is one data set")
    ax.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle("jbels's default learner beside its peers, on the same rows", weight="bold")
    note = "† Its settings were chosen with these in view. The peers have their defaults."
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
