"""The summary that `jbels run` prints for people."""

import math

import numpy as np

from jbels.answers.shifts import FIRST_TESTED_ROW
from jbels.cli.terminal import print_lines, printable
from jbels.evaluation.ordering import SORTED
from jbels.evaluation.report import Report, leads_with_ranking

MAX_CLASSES_LISTED = 10
MAX_ROWS_LISTED = 12
MAX_COLUMNS_LISTED = 8


def print_summary(
    source: str, report: Report, search_seconds: float, drift_score: list[tuple[str, str]]
) -> None:
    name, source = type(report.config).__name__, printable(source)
    if report.sorted_by_label:
        print(f"Warning: {SORTED}.\n")
    if report.task == "regression":
        print(f"{name} on {source}: {report.rows:,} rows, regression\n")
        lines = [*_errors(report), ("", "")]
    else:
        print(f"{name} on {source}: {report.rows:,} rows, {len(report.labels)} classes\n")
        lines = [*_decisions(report), *_scores(report), ("", ""), *_classes(report)]
    lines += [*_members(report), *_columns(report), *_drifts(report), *drift_score]
    lines += _run(report, search_seconds)
    print_lines(lines)


def _scores(report: Report) -> list[tuple[str, str]]:
    accuracy = _percent(report.accuracy)
    if 0 < report.warmup_rows < report.rows:
        late = _percent(report.accuracy_after_warmup)
        accuracy += f"  ({late} after the {report.warmup_rows:,} warm-up rows)"
    baselines = _percent(report.no_change_accuracy), _percent(report.majority_accuracy)
    is_ranked = report.positive is not None and not leads_with_ranking(report)
    return [
        ("Accuracy", accuracy),
        ("Baselines", "{} no-change, {} majority".format(*baselines)),
        ("Kappa", f"{_number(report.kappa)}  (temporal {_number(report.kappa_temporal)})"),
        ("Macro F1", _percent(report.macro_f1)),
        ("Balanced accuracy", _percent(report.balanced_accuracy)),
        ("Probabilities", _probabilities(report)),
        *([("Ranking", _ranking(report))] if is_ranked else []),
    ]


def _decisions(report: Report) -> list[tuple[str, str]]:
    if not leads_with_ranking(report):
        return []
    positive = printable(str(report.positive))
    (_, false_alarms), (missed, found) = report.decision_confusion
    rule = f"at a threshold of {report.threshold:.4g}"
    if math.isnan(report.threshold):
        rule = f"on a budget of {100 * report.budget:g}%" if report.budget > 0 else "as predicted"
    ranked = f"for class {positive}, which has {_percent(report.positive_share)} of the rows"
    lines = [
        ("Average precision", f"{_number(report.average_precision)}  {ranked}"),
        ("Flagged", f"{false_alarms + found:,} rows ({_percent(report.flagged_share)}), {rule}"),
        ("Precision", f"{_percent(report.decision_precision)}  ({false_alarms:,} false alarms)"),
        ("Recall", f"{_percent(report.decision_recall)}  ({missed:,} missed)"),
    ]
    if not math.isnan(report.cost):
        lines.append(
            ("Cost", f"{report.cost:,.8g}  ({report.cost_without_alerts:,.8g} with no flags)")
        )
    lines.append(("ROC-AUC", _number(report.roc_auc)))
    if not math.isnan(report.later_roc_auc):
        later = map(_number, (report.later_average_precision, report.later_roc_auc))
        lines.append(("Later half", "average precision {}, ROC-AUC {}".format(*later)))
    return [*lines, ("", "")]


def _columns(report: Report) -> list[tuple[str, str]]:
    """Say which columns matter, and which have moved."""
    leading = [*report.importances.items()][:MAX_COLUMNS_LISTED]
    shares = [f"{name[:80]} {share:.0%}" for name, share in leading if share >= 0.005]
    lines = [("Columns that matter", ", ".join(shares))] if shares else []
    moves = [
        f"{d['column'][:40]} by row {d['row'] + 1} ({d['change']})" for d in report.column_drifts
    ]
    scores = [f"by row {d['row'] + 1} ({d['change']})" for d in report.score_drifts]
    if moves or scores or report.rows >= FIRST_TESTED_ROW:
        lines += [("Columns that moved", _listed(moves)), ("Scores moved", _listed(scores))]
    return [*((label, printable(text)) for label, text in lines), *[("", "")] * bool(lines)]


def _probabilities(report: Report) -> str:
    figures = report.log_loss, report.base_rate_log_loss, report.brier, report.calibration_error
    return "log loss {} (base rate {}), Brier {}, calibration error {}".format(
        *map(_number, figures)
    )


def _ranking(report: Report) -> str:
    figures = _number(report.roc_auc), _number(report.average_precision), report.positive
    return printable("ROC-AUC {}, average precision {}, for class {}".format(*figures))


def _errors(report: Report) -> list[tuple[str, str]]:
    naive = f"seasonal naive MAE {report.seasonal_naive_mae:.6g}, season {report.season:,}"
    intervals = f"{100 * report.level:g}% intervals", f"cover {report.coverage:.1%}"
    return [
        *([("Series", f"{report.n_series:,}")] if report.n_series else []),
        *([("Horizon", f"{report.horizon:,} steps")] if report.horizon else []),
        ("MAE", f"{report.mae:.6g}  (last value {report.last_value_mae:.6g})"),
        *([("MASE", f"{_number(report.mase)}  ({naive})")] if report.season else []),
        ("RMSE", f"{report.rmse:.6g}  (last value {report.last_value_rmse:.6g})"),
        ("R2", f"{_number(report.r2)}  (last value {_number(report.last_value_r2)})"),
        *([intervals] if report.coverage >= 0 else []),
    ]


def _members(report: Report) -> list[tuple[str, str]]:
    """List a fleet's members with the most rows."""
    if not (table := report.members):
        return []
    lines = [("Members", f"{len(table['member']):,}")]
    for i in np.argsort(-table["rows"], kind="stable")[:MAX_CLASSES_LISTED]:
        if report.task == "regression":
            figures = f"MAE {table['mae'][i]:.6g}, last value {table['last_value_mae'][i]:.6g}"
            figures += f", MASE {_number(table['mase'][i])}" if "mase" in table else ""
        else:
            accuracy, baseline = (_percent(table[k][i]) for k in ("accuracy", "no_change_accuracy"))
            figures = f"accuracy {accuracy}, no-change {baseline}"
        name = printable(str(table["member"][i])[:30])
        lines.append((f"Member {name}", f"{figures}, {table['rows'][i]:,} rows"))
    if len(table["member"]) > MAX_CLASSES_LISTED:
        lines[0] = "Members", f"{lines[0][1]}; these have the most rows (--json has all)"
    return [*lines, ("", "")]


def _drifts(report: Report) -> list[tuple[str, str]]:
    if len(report.window_memory):
        memory = f"{report.window_memory[-1]:,.0f} rows at the end"
        drifts = _listed([f"row {row}" for row in report.drifts])
        return [("Effective memory", memory), ("Drifts", drifts), ("", "")]
    if not vars(report.config).get("detect_drift"):
        return []
    changes = zip(report.drifts, report.concepts, strict=True)
    return [
        ("Warnings", _listed([f"row {row}" for row in report.warnings])),
        ("Drifts", _listed([f"row {row} to concept {concept}" for row, concept in changes])),
        ("", ""),
    ]


def _listed(items: list[str]) -> str:
    rest = len(items) - MAX_ROWS_LISTED
    more = f", and {rest:,} more (--json has all)" if rest > 0 else ""
    return ", ".join(items[:MAX_ROWS_LISTED]) + more or "none"


def _classes(report: Report) -> list[tuple[str, str]]:
    if len(report.labels) > MAX_CLASSES_LISTED:
        return []
    figures = report.labels, report.precision, report.recall, report.confusion.sum(axis=1)
    lines = [
        (
            f"Class {printable(str(label)[:30])}",
            f"precision {_percent(precision)}, recall {_percent(recall)}, {rows:,} rows",
        )
        for label, precision, recall, rows in zip(*figures, strict=True)
    ]
    return [*lines, ("", "")]


def _run(report: Report, search_seconds: float) -> list[tuple[str, str]]:
    config = report.config
    shown = ("n_groups", "group_size", "n_enhancement", "n_hidden", "scaling", "chunk_size")
    default = type(config)()
    settings = [
        f"{name}={value}"
        for name, value in vars(config).items()
        if name in shown or _differs(value, getattr(default, name))
    ]
    waits = [f"{search_seconds:.1f} s searching"] * bool(report.warmup_rows)
    waits += [f"{report.compile_seconds:.1f} s compiling"] * bool(report.compile_seconds)
    after = f", after {' and '.join(waits)}" if waits else ""
    lines = [
        ("Settings", " ".join(settings)),
        (
            "Label delay",
            "none: each label is learned before the next row"
            if report.label_delay <= 1
            else f"up to {report.label_delay:,} rows",
        ),
        ("Speed", f"{report.rows_per_second:,.0f} rows/s{after}"),
    ]
    if report.labelled_rows < report.rows:
        lines.append(
            ("Without a label", f"{report.rows - report.labelled_rows:,} rows, not scored")
        )
    if report.labels_without_event:
        lines.append(("Without an event", f"{report.labels_without_event:,} labels, not used"))
    if report.cold_start_rows:
        rows = f"{report.cold_start_rows:,} row{'s' * (report.cold_start_rows > 1)}"
        scored = "not scored" if report.task == "regression" else "given the first class"
        when = "their series had a label" if report.n_series else "any label was learned"
        lines.append(("Cold start", f"{rows} before {when}, {scored}"))
    if report.skipped:
        lines.append(("Not learned", f"{report.skipped:,} rows with infinite or huge values"))
    if report.missing_values:
        lines.append(("Missing values", f"{report.missing_values:,}, filled in from earlier rows"))
    if report.bad_rows:
        lines.append(("Bad rows", f"{report.bad_rows:,} could not be read, and were skipped"))
    return lines


def _differs(value: object, default: object) -> bool:
    if isinstance(value, float) and isinstance(default, float):
        return not math.isclose(value, default, rel_tol=1e-6)
    return value != default


def _percent(share: float) -> str:
    return "undefined" if math.isnan(share) else f"{share:.2%}"


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"
