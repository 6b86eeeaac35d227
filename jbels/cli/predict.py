"""`jbels predict`."""

import contextlib

from jbels.cli.paths import check_outputs
from jbels.cli.predictions import Writer
from jbels.cli.settings import Given, keep_compiled_programs, limits_of, stream_of
from jbels.cli.terminal import say
from jbels.evaluation.model import answer
from jbels.storage.checkpoint import load_model


def predict_command(given: Given) -> None:
    check_outputs(given["source"], {"--predictions": given["predictions"]}, given["checkpoint"])
    keep_compiled_programs()
    model = load_model(given["checkpoint"])
    if given["intervals"] and not hasattr(model._driver.engine.like, "spread"):
        raise ValueError("--intervals needs a model from --model kalman")
    skipped = missing = 0
    with (
        stream_of(given).open(limits_of(given)) as table,
        contextlib.closing(Writer(given, model._encoder, table)) as writer,
    ):
        for block, rows, answers in answer(model, table, given["skip_bad_rows"]):
            writer.write(block, rows, answers)
            skipped, missing = skipped + int((~rows.kept).sum()), missing + rows.n_missing
    for notice in table.notices:
        say("note", notice)
    if skipped:
        say("note", f"{skipped:,} rows could not be read, and have no prediction")
    if missing:
        say("note", f"{missing:,} missing values were filled in")
