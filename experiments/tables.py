"""The manual's tables, from the ledgers. Each function returns Markdown."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import jbels
from experiments import grids, sensitivity
from experiments.common import markdown
from experiments.entrants import PAPERS_SEARCH
from experiments.ledger import quoted
from experiments.runs import Bench
from experiments.streams import PAPER

RULES = ["Cautious rule", "Paper's rule"]


def ablation(bench: Bench) -> str:
    ours = grids.ABLATION.table(bench, "after_warmup").rename(columns={PAPERS_SEARCH: "BELS"})
    return _text(_beside(ours, quoted("table-4")))


def ablation_time(bench: Bench) -> str:
    return _text(milliseconds(grids.ABLATION_SPEED.table(bench)).map(_brief))


def reproduction(bench: Bench) -> str:
    """BELS, after its warm-up rows, and KalmanBELS beside the paper's Table V."""
    after = grids.WHOLE.table(bench, "after_warmup")["BELS"]
    paper = quoted("table-5").loc[after.index]
    columns = {
        "BELS": after,
        "Range": grids.WHOLE.table(bench, "after_warmup", np.ptp)["BELS"],
        "Paper's BELS": paper.BELS,
        "KalmanBELS": grids.WHOLE.table(bench)["KalmanBELS"],
        "Paper's best other": paper.drop(columns="BELS").max(axis=1),
    }
    return _text(_with_mean(pd.DataFrame(columns, after.index)))


def searches(bench: Bench) -> str:
    """Both rules of the search, and how many streams each brings within a point of Table V."""
    table = grids.SEARCHES.table(bench, "after_warmup").set_axis(RULES, axis=1)
    paper = quoted("table-5").BELS[table.index]
    cells = _with_mean(table.assign(**{"Table V": paper})).astype(object)
    cells.loc["Within a point, or above"] = [*map(str, table.ge(paper - 1, axis=0).sum()), ""]
    return _text(cells)


def searches_held_out(bench: Bench) -> str:
    table = grids.SEARCHES_HELD_OUT.table(bench, "after_warmup")
    return _text(_with_mean(table.set_axis(RULES, axis=1)))


def run_time(bench: Bench) -> str:
    times = milliseconds(grids.SPEED.table(bench))
    # The paper's Table VI is in hundredths of a second.
    table = times.assign(**{"Paper's BELS": 10 * quoted("table-6").BELS})
    table.loc["Geometric mean"] = geometric_mean(table)
    table = table.map(_brief).astype(object)
    table.loc["Mean rank"] = [*_mean_ranks(-times), ""]
    return _text(table)


def sensitivity_to(field: str) -> Callable[[Bench], str]:
    def table(bench: Bench) -> str:
        lines = sensitivity.lines(bench)
        own = lines[lines.field == field]
        ours, paper = (
            own.pivot_table(name, "value", "stream", sort=False) for name in ("accuracy", "paper")
        )
        return _text(_beside(ours, paper), f"`{field}`")

    return table


def contest(grid: grids.Grid) -> Callable[[Bench], str]:
    """Accuracy with the best of each stream in bold, then the means and the mean ranks."""

    def table(bench: Bench) -> str:
        scores = grid.table(bench)
        cells = _with_mean(scores).round(2).apply(_best_in_bold, axis=1).astype(object)
        cells.loc["Mean rank"] = _mean_ranks(scores)
        return _text(_marked(cells))

    return table


def overall(bench: Bench) -> str:
    """The mean accuracy on whole streams and under late labels, for the peers that ran on both."""
    named = {"Whole streams": grids.LONG, "First rows, labels 50 late": grids.LATE}
    means = pd.DataFrame({name: grid.table(bench).mean() for name, grid in named.items()})
    return _text(means.loc[[*grids.LONG.learners]].T, "Mean of 19")


def milliseconds(rows_per_second: pd.DataFrame) -> pd.DataFrame:
    """Return the time of 1,000 rows."""
    return 1e6 / rows_per_second


def geometric_mean(table: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(table).mean())


def ranking(scores: pd.DataFrame) -> jbels.Ranking:
    return jbels.rank(scores.to_dict("list"))


def _mean_ranks(scores: pd.DataFrame) -> list[float]:
    return scores.rank(axis=1, ascending=False, na_option="bottom").mean().tolist()


def _best_in_bold(row: pd.Series) -> pd.Series:
    return row.map(lambda value: f"**{value:.2f}**" if value == row.max() else value)


def _beside(ours: pd.DataFrame, paper: pd.DataFrame) -> pd.DataFrame:
    """Put the paper's figure in brackets after ours."""
    text = ours.map("{:.2f}".format) + paper.reindex_like(ours).map(" ({:.2f})".format)
    return text.where(ours.notna(), "")


def _with_mean(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, table.mean().to_frame("Mean").T])


def _marked(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(index=lambda name: f"{name} †" if name in PAPER else name)


def _brief(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def _text(table: pd.DataFrame, corner: Any = "Stream") -> str:
    return "\n".join(markdown([corner, *table.columns], table.itertuples()))
