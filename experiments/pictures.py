"""The manual's pictures, from the ledgers."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import jbels
from experiments import grids
from experiments.entrants import NO_TREES
from experiments.runs import Bench
from experiments.tables import geometric_mean, ranking

COLOURS = {NO_TREES: "C0", "BELS": "C1", "SRP": "C2", "DWM": "C4"}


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
