"""Turn a checkpoint of format 2 into one of format 3.

In format 2, a KalmanBELS could lack the handling of skew, the drift tests, the floor at 0 or the
intervals' first stage. It gains each in a state that leaves its next predictions as they were.
So does an AOS-ELM that lacks the handling of tails, and every BELS its robust moments.
"""

import numpy as np

from jbels.storage.archive import Arrays, Json
from jbels.storage.migrations.encoders import complete_encoders
from jbels.storage.migrations.live_2 import split_live_part

DROPPED_FROM_SPEC = "robust", "tests_for_drift", "row_intervals", "keeps_sign", "not_rivals"
N_BINS, N_LEVELS = 36, 5


def from_version_2(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    for prefix, part in ("", header), ("rewound/", header.get("rewound")):
        if part and (spec := (part["state"]["spec"] or {}).get("kalman_spec")):
            _complete_kalman(spec, arrays, prefix)
            for name in DROPPED_FROM_SPEC:
                spec.pop(name, None)
        if part and part.get("model"):
            _add_root_variance(part["model"]["model"]["lags"]["lags"], arrays, prefix)
        for path in _paths(arrays, prefix, "/hidden/unplaced"):
            _complete_aoselm(part["state"], arrays, path)
        for path in _paths(arrays, prefix, "/slots/ensemble"):
            _complete_bels(arrays, path)
    complete_encoders(header, arrays)
    _drop_null_metrics(header)
    split_live_part(header, arrays)
    return header, arrays


def _add_root_variance(lags: Json, arrays: Arrays, prefix: str) -> None:
    """It is half the mean squared difference of the kept labels that lie a season apart."""
    if not (series := (lags.get("series") or {}).get("series", {})).get("by_root"):
        return
    squares = []
    for name, slots in arrays.items():
        if name.startswith(f"{prefix}model/") and name.endswith("/timeline/slots"):
            _, now, before = np.intersect1d(slots, slots + series["season"], return_indices=True)
            labels = arrays[name.removesuffix("slots") + "labels"]
            squares += np.ravel((labels[now] - labels[before]) ** 2).tolist()
    series["root_variance"] = sum(squares) / max(2 * len(squares), 1)


def _drop_null_metrics(node: object) -> None:
    """A run from format 1 has null for the metrics that came later. They now start empty."""
    if isinstance(node, dict) and "dict" not in node:
        metrics = node.get("class_metrics") or node.get("regression_metrics") or {}
        for name in "rank_history", "decline", "last_rows":
            if metrics.get(name, "absent") is None:
                del metrics[name]
        for child in node.values():
            _drop_null_metrics(child)


def _paths(arrays: Arrays, prefix: str, last: str) -> list[str]:
    """Return the path of the state that has the array `last`, which may be inside a wrapper."""
    names = [name for name in arrays if name.startswith(f"{prefix}state/") and name.endswith(last)]
    return [name.removesuffix(last) for name in names]


def _complete_aoselm(state: Json, arrays: Arrays, path: str) -> None:
    if state["spec"] is not None:
        return
    state["spec"] = {"tail_spec": {"spike_distance": 5.0, "window": 64, "skew": 3.0}}
    centre, n_targets = arrays[f"{path}/hidden/centre"], state["shape"]["n_targets"] or 0
    window = *centre.shape[:-1], 64 if n_targets else 0
    arrays[f"{path}/hidden/log_units"] = np.zeros_like(centre)
    arrays[f"{path}/recent/known"] = np.zeros(window, centre.dtype)
    arrays[f"{path}/recent/values"] = np.zeros((*window, n_targets), centre.dtype)


def _complete_bels(arrays: Arrays, path: str) -> None:
    weight, mean, variance = (
        arrays[f"{path}/scaler/moments/{name}/value"] for name in ("weight", "mean", "variance")
    )
    robust = {"count": weight, "mean": mean, "variance": variance.clip(0), "last": mean}
    robust |= {"mean_step": np.zeros_like(mean), "anomalies": np.zeros_like(mean)}
    arrays |= {f"{path}/robust_scaler/{name}": values.copy() for name, values in robust.items()}


def _complete_kalman(spec: Json, arrays: Arrays, prefix: str) -> None:
    [path] = _paths(arrays, prefix, "/memory_level")
    count = arrays[f"{path}/scaler/count"]
    # Format 1 left out the empty arrays of the other task.
    log_factor = arrays.pop(f"{path}/log_interval_factor", count[..., :0])
    (*batch, n_features), n_targets = count.shape, log_factor.shape[-1]
    n_classes = arrays.get(f"{path}/seen", count[..., :0]).shape[-1]

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((*batch, *shape), count.dtype)

    added: Arrays = {}
    if not spec.get("robust"):
        # Its weights are for the columns' own values, so no row so far speaks for logarithms.
        added |= {f"log_moments/{key}": zeros(n_features) for key in ("count", "mean", "variance")}
        added["log_moments/others"] = count
    if not spec.get("tests_for_drift"):
        added |= {"drift_tests/noise": zeros(), "drift_tests/waited": zeros()}
        added["drift_tests/shifts"] = zeros(2, n_classes)
    if not spec.get("keeps_sign"):
        added["was_negative"] = np.ones((*batch, n_targets), bool)
    if not spec.get("row_intervals"):
        added["intervals/by_column"] = zeros(n_features, N_BINS, n_targets)
        added["intervals/by_prediction"] = zeros(N_BINS, n_targets)
        added["intervals/by_level"] = zeros(N_LEVELS, n_targets) + log_factor[..., None, :]
        if n_targets:
            _repeat_issued_deviation(arrays, prefix)
    if not spec.get("not_rivals"):
        added["tree_losses"] = _tree_losses(spec, arrays[f"{path}/combiner/losses"])
    arrays |= {f"{path}/{key}": value for key, value in added.items()}


def _repeat_issued_deviation(arrays: Arrays, prefix: str) -> None:
    """Waiting rows were issued with a factor of 1 from the first stage."""
    for name, issued in arrays.items():
        if name.startswith((f"{prefix}model/", f"{prefix}live/")) and name.endswith("/issued"):
            arrays[name] = np.concatenate([issued, issued[:, -1:]], axis=1)


def _tree_losses(spec: Json, losses: np.ndarray) -> np.ndarray:
    """They are the last vote's losses, without those of the broad heads."""
    families = dict(pair["tuple"] for pair in spec["families"]["tuple"])
    if "trees" not in families:
        return losses[..., -1, :0]
    first = len(families["trees"]["tree_heads"]["heads"]["tuple"])
    n_broad = len(families["broad"]["broad_heads"]["heads"]["tuple"])
    return np.delete(losses[..., -1, :], slice(first, first + n_broad), axis=-1)
