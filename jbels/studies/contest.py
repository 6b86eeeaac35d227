"""Run a comparison's entrants on one stream after another, and score all on the same rows."""

import dataclasses
import math
import warnings

import numpy as np
from numpy.typing import NDArray

from jbels.answers.decisions import RARE_SHARE
from jbels.data.encoding.roles import listed
from jbels.engine.model import Model
from jbels.evaluation.metrics import Figures
from jbels.evaluation.run import RunOptions
from jbels.features.lags import has_label
from jbels.studies import entrants
from jbels.studies.differences import RANKING, Scorer, margin
from jbels.studies.incumbents import Answered, Continued, Scores, continued, read_scores
from jbels.studies.peers import Estimator
from jbels.studies.progress import progress_bar
from jbels.studies.replay import Replay
from jbels.studies.results import Comparison, Row
from jbels.studies.scoring import checked_metric, figure_names


@dataclasses.dataclass(frozen=True)
class Terms:
    """See the arguments of `jbels.compare`."""

    options: RunOptions
    metric: str | None = None
    refits: int | None = None
    shuffle: bool = False
    progress: bool | None = None


@dataclasses.dataclass
class Contest:
    """The runs so far.

    Attributes:
        alone: Whether there is only one stream.
        jackknives: For each run, its figures without each block of rows.
    """

    terms: Terms
    alone: bool
    runs: list[Row] = dataclasses.field(default_factory=list)
    curves: list[tuple] = dataclasses.field(default_factory=list)
    jackknives: list[dict[str, NDArray]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    names: tuple[str, ...] = ()

    def hold(self, stream: str, replay: Replay, entered: dict[str, Estimator]) -> None:
        recording, n_notes = replay.recording, len(self.notes)
        scorer, rare = _first_scorer(replay, self.terms.options)
        rare, self.names = rare and self.alone, figure_names(recording)
        entered = {k: self._prepared(k, own, replay, scorer, entered) for k, own in entered.items()}
        only_ranks = any(isinstance(e, Answered) and "kappa" in e.unknown for e in entered.values())
        usual = "average_precision" if rare else "roc_auc" if only_ranks else None
        metric = checked_metric(self.terms.metric or usual, recording)
        self.terms = dataclasses.replace(self.terms, metric=metric)
        scorer = dataclasses.replace(scorer, scored=self._scored(replay, entered))
        kept = *self.names, *["mase"] * ("seasonal" in replay.baselines)
        kept += *["later_average_precision"] * rare, "rows_per_second", "label_delay"
        for name, entrant in entered.items():
            figures, jackknife = self._run(stream, name, entrant, replay, scorer, len(entered) > 1)
            self.runs.append(
                {"stream": stream, "learner": name, "seed": replay.delay.seed}
                | {"rows": recording.rows}
                | {key: figures.get(key, math.nan) for key in kept}
                | {"error": figures["error"]}
            )
            values = figures.get("window_accuracy", figures.get("window_mae", np.zeros(0)))
            self.curves.append((figures.get("window_rows", np.zeros(0, int)), values))
            self.jackknives.append(jackknife)
        if not self.alone:
            self.notes[n_notes:] = [f"{stream}, {note}" for note in self.notes[n_notes:]]

    def result(self) -> Comparison:
        """Differences are from each stream's first entrant that ran, and are means over seeds."""
        groups: dict[tuple[str, str], list[int]] = {}
        for i, run in enumerate(self.runs):
            groups.setdefault((run["stream"], run["learner"]), []).append(i)
        firsts: dict[str, str] = {}
        differences, unknown = [], np.array([math.nan])
        for (stream, name), own in groups.items():
            if any(self.runs[i]["error"] for i in own) or firsts.setdefault(stream, name) == name:
                continue
            pairs = [*zip(own, groups[stream, firsts[stream]], strict=False)]
            for key in self.names:
                lead = float(np.mean([self.runs[i][key] - self.runs[j][key] for i, j in pairs]))
                parts = [[self.jackknives[i].get(key, unknown) for i in pair] for pair in pairs]
                half = margin(sum((a - b for a, b in parts), np.zeros(1)) / len(pairs))
                differences.append(
                    {"stream": stream, "learner": name, "against": firsts[stream], "metric": key}
                    | {"difference": lead, "low": lead - half, "high": lead + half}
                )
        notes = [*dict.fromkeys(self.notes)]
        return Comparison(self.terms.metric or "", self.runs, self.curves, differences, notes)

    def _prepared(
        self, name: str, entrant: Estimator, replay: Replay, scorer: Scorer, entered: dict
    ) -> Estimator:
        """Refuse what cannot be compared fairly, before anything has run."""
        if isinstance(entrant, Scores):
            return read_scores(entrant, replay.recording, scorer.positive)
        if not isinstance(entrant, Model):
            return entrant
        try:
            if self.terms.shuffle:
                raise ValueError("the rows that it has learned would be mixed with the others")
            scores = [other.column for other in entered.values() if isinstance(other, Scores)]
            return continued(entrant, replay, scores)
        except ValueError as error:
            raise ValueError(f"{name} cannot be compared: {error}") from None

    def _scored(self, replay: Replay, entered: dict[str, Estimator]) -> NDArray[np.bool_]:
        """Return the rows on which all entrants stand alike, and say why the others do not."""
        labelled, numbers = has_label(replay.y), np.arange(len(replay.y))
        reasons = {"of the warm-up": numbers < self.terms.options.warmup}
        has_start = False
        for name, entrant in entered.items():
            has_start |= isinstance(entrant, Answered | Continued)
            if isinstance(entrant, Answered):
                reasons[f"that have no value in {name}"] = ~entrant.given
            elif isinstance(entrant, Continued):
                reasons[f"that {name} has already learned"] = numbers < entrant.first
                start = "none of the rows was recognised as one that it has learned"
                start = (
                    f"goes on learning from row {entrant.first + 1:,}" if entrant.first else start
                )
                self.notes.append(f"{name}: {start}")
        # Before any label a learner gives even odds, which would top a ranking by a rare class.
        if has_start or self.terms.metric in RANKING:
            reasons["that come before any label"] = replay.baselines["cold"]
        scored, causes = labelled.copy(), []
        for why, rows in reasons.items():
            if n_rows := int(np.sum(scored & rows)):
                causes.append(f"{n_rows:,} {why}")
                scored &= ~rows
        if causes and not scored.any():
            raise ValueError(
                f"no row of {replay.recording.table.name} is left to score, without the "
                f"{' and the '.join(causes)}"
            )
        if causes:
            left_out = "; ".join(causes)
            self.notes.append(
                f"all are scored on the same {scored.sum():,} rows, without {left_out}"
            )
        return scored

    def _run(
        self, stream: str, name: str, entrant: Estimator, replay: Replay, scorer: Scorer, pair: bool
    ) -> tuple[Figures, dict[str, NDArray]]:
        """Return the figures and, if there is a `pair` to tell apart, their jackknife."""
        terms, first = self.terms, int(scorer.scored.argmax())
        try:
            with progress_bar(f"{name} on {stream}", len(replay.y), terms.progress) as advance:
                outcome = entrants.run(entrant, replay, terms.options, advance, first, terms.refits)
            if not outcome.finite:
                raise ValueError("it left the finite numbers")
        # Another library may raise anything, and the other runs are still worth having.
        except Exception as error:
            cause = str(error) or type(error).__name__
            warnings.warn(f"{name} failed on {stream}: {cause}", stacklevel=5)
            self.notes.append(f"{name}: did not run, since {cause}")
            return {"error": cause}, {}
        self.notes += [f"{name}: {outcome.note}"] if outcome.note else []
        figures = scorer.figures(outcome.answers, outcome.labels)
        figures |= dict.fromkeys(entrant.unknown if isinstance(entrant, Answered) else (), math.nan)
        figures |= {"rows_per_second": outcome.rows_per_second, "label_delay": outcome.label_delay}
        jackknife = scorer.jackknife(outcome.answers, outcome.labels) if pair else {}
        return figures | {"error": None}, jackknife


def _first_scorer(replay: Replay, options: RunOptions) -> tuple[Scorer, bool]:
    """Return a scorer of all rows that names the positive class, and whether that is rare."""
    encoder, positive = replay.recording.encoder, options.answers.positive
    rows = encoder, replay.y, has_label(replay.y), replay.baselines
    scorer = Scorer(*rows, options.window, positive)
    figures = scorer.figures({"prediction": replay.baselines["no_change"]})
    if figures.get("positive") is not None:
        index = encoder.labels.array().tolist().index(figures["positive"])
        scorer = dataclasses.replace(scorer, positive=encoder.labels.values[index])
    elif positive is not None:
        known = listed([*encoder.labels.index])
        raise ValueError(f"the positive label {positive!r} never occurs; the labels are {known}")
    return scorer, bool(0 < figures.get("positive_share", 0) < RARE_SHARE)
