"""LightGBM and CatBoost, with the settings that a team would start from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jbels.core.extras import require
from jbels.studies.raw import RawTable

# Early stopping ends after so many rounds without a gain.
PATIENCE, RATE = 30, 0.1
# With more columns than this, each of LightGBM's trees sees half of them.
MANY_COLUMNS = 60
THREADED_ROWS = 50_000
# Only the commonest words are given. CatBoost takes them as dense columns.
LIGHTGBM_WORDS, CATBOOST_WORDS = 5000, 300
Rows = tuple[RawTable, NDArray]


class Fitted(NamedTuple):
    """`predict` gives quantities, or a column of probabilities for each class."""

    predict: Callable[[RawTable], NDArray]
    n_rounds: int


def lightgbm(rows: Rows, n_classes: int, n_rounds: int, held_out: Rows | None) -> Fitted:
    """Fit `n_rounds`, or stop early on the `held_out` rows. Quantities have no classes.

    Without an L2 penalty, a leaf with one row of a rare class gets a probability near 1.
    """
    library = require("lightgbm", "lightgbm")
    n_rows, n_words = rows[0].words.shape
    settings: dict[str, Any] = {"verbose": -1, "learning_rate": RATE, "lambda_l2": 5}
    settings |= {"objective": "binary" if n_classes else "regression"}
    settings |= {"force_row_wise" if n_words else "force_col_wise": True}
    # On few rows threads gain nothing, and on a busy machine they spin for long.
    threads = {"num_threads": int(n_rows < THREADED_ROWS)}
    settings |= threads
    if n_classes > 2:
        settings |= {"objective": "multiclass", "num_class": n_classes, "lambda_l2": 1}
    if rows[0].values.shape[1] + n_words > MANY_COLUMNS:
        settings |= {"feature_fraction": 0.5}
    if n_words:
        # Among few rows, most telling words come too seldom to fill a leaf of the usual 20.
        settings |= {"min_data_in_leaf": min(max(n_rows // 1000, 2), 20)}
        settings |= {"num_leaves": min(max(n_rows // 500, 8), 31)}

    def matrix(x: RawTable) -> NDArray | sparse.csr_matrix:
        words = x.words[:, :LIGHTGBM_WORDS]
        return sparse.hstack([x.values, words], "csr") if words.shape[1] else x.values

    data = library.Dataset(matrix(rows[0]), rows[1], categorical_feature=rows[0].nominal)
    watched = [data.create_valid(matrix(held_out[0]), held_out[1])] if held_out else []
    stopping = [library.early_stopping(PATIENCE, verbose=False)] * len(watched)
    model = library.train(settings, data, n_rounds, watched, callbacks=stopping)

    def predict(x: RawTable) -> NDArray:
        answers = model.predict(matrix(x), **threads)
        return np.column_stack([1 - answers, answers]) if n_classes == 2 else answers

    return Fitted(predict, model.best_iteration or n_rounds)


def catboost(rows: Rows, n_classes: int, n_rounds: int, held_out: Rows | None) -> Fitted:
    """Do as `lightgbm` does. A category's statistics are those of the rows before it."""
    library, pandas = require("catboost", "catboost"), require("pandas", "catboost")

    def pool(x: RawTable, y: NDArray | None = None) -> Any:
        frame = pandas.DataFrame(np.hstack([x.values, x.words[:, :CATBOOST_WORDS].toarray()]))
        return library.Pool(frame.astype(dict.fromkeys(x.nominal, int)), y, x.nominal)

    kind = library.CatBoostClassifier if n_classes else library.CatBoostRegressor
    quiet = {"logging_level": "Silent", "allow_writing_files": False}
    model = kind(iterations=n_rounds, learning_rate=RATE, has_time=True, **quiet)
    stopping = {"eval_set": pool(*held_out), "early_stopping_rounds": PATIENCE} if held_out else {}
    model.fit(pool(*rows), **stopping)
    predict = model.predict_proba if n_classes else model.predict
    return Fitted(lambda x: predict(pool(x)), model.tree_count_)
