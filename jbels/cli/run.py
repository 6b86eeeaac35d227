"""`jbels run`."""

import contextlib
import json
import sys

from jbels.cli import job, label_file, new_files, options, pictures, starting, true_drifts
from jbels.cli.paths import STANDARD_OUTPUT, check_outputs
from jbels.cli.session import Session
from jbels.cli.settings import (
    answer_options_of,
    config_of,
    keep_compiled_programs,
    limits_of,
    roles_of,
    use_every_core,
)
from jbels.cli.stopping import Abandoned
from jbels.cli.summary import print_summary
from jbels.cli.terminal import say
from jbels.evaluation.ordering import in_time_order
from jbels.parallel.hosts import Share
from jbels.storage import archive, checkpoint
from jbels.studies.progress import new_bar

ONLY_FLEETS = "only a fleet can be spread over processes: give --group, or leave --coordinator out"


def run_command(given: options.Run) -> int:
    """Return the exit status: 0, or 128 plus the number of a signal that stopped the run."""
    if given.group:
        use_every_core()
    elif job.is_asked_for(given) and not (given.resume or given.start_from):
        raise ValueError(ONLY_FLEETS)
    with job.joined(given) as share, contextlib.ExitStack() as stack:
        if share.leads:
            _check_outputs(given)
            if given.checkpoint:
                stack.enter_context(archive.only_writer(given.checkpoint))
        return _run(given, _run_to_resume(given, share), share)


def _run(given: options.Run, resuming: checkpoint.Checkpoint | None, share: Share) -> int:
    if resuming and resuming.runner and resuming.run:
        given = starting.inherit(given, resuming.runner, resuming.run)
    elif not given.start_from:
        config_of(given)
    answer_options_of(given)
    _check_writing(given, bool(resuming))
    keep_compiled_programs()
    to_stdout = given.predictions == STANDARD_OUTPUT
    # A bar would be drawn over predictions that go to the terminal.
    with new_bar(wanted=False if to_stdout and sys.stdout.isatty() else None) as bar:
        stage = bar.add_task("Reading", total=None)
        if resuming:
            files, resuming = new_files.choose_to_resume(given, resuming)
            runner = resuming.runner
        else:
            runner = checkpoint.load_runner(given.start_from, share) if given.start_from else None
            files = new_files.choose(given, runner)
        with label_file.open_joined(given, given.source, given.seed or 0, files) as (table, labels):
            table.holds_back, saved = given.checkpoint is not None, None
            given = label_file.with_roles(given, labels, runner)
            roles = runner.encoder.roles if runner else roles_of(given)
            table = in_time_order(table, roles, limits_of(given))
            if resuming and files and not new_files.reads_all(given, resuming):
                run, saved = new_files.resumed(given, table, resuming, files)
                seconds = saved.search_seconds
            elif resuming:
                run, saved = starting.resumed(given, table, resuming)
                seconds = saved.search_seconds
            elif runner:
                new_files.skip_learned_rows(table, files)
                run, seconds = starting.from_model(given, table, runner), 0.0
            else:
                run, seconds = starting.afresh(
                    given, table, lambda t: bar.update(stage, description=t)
                )
            if share.count > 1 and run.runner.members is None:
                raise ValueError(ONLY_FLEETS)
            run.n_reasons = given.explain or 0
            with contextlib.closing(Session(given, table, run, seconds, saved, share)) as session:
                try:
                    for done in session.learn():
                        rows = f"{run.rows:,} rows"
                        bar.update(stage, description=rows, completed=done, total=done and 1)
                except Abandoned:
                    advice = "; go on with --resume, from the last save" * bool(given.checkpoint)
                    say("note", f"stopped during a long batch{advice}")
                    return 128 + session.stopper.signal
            orphans = labels.count_orphans(run.runner.sources[-1].rows) if labels else 0
            more_figures = {"labels_without_event": orphans}
            report = run.report(
                table.notices, more_figures, weigh=True, ended=not session.stopped_by
            )

    for notice in run.final_notices():
        say("note", notice)
    score = true_drifts.score_of(given, report)
    try:
        if given.as_json:
            more = {"seed": given.seed or 0, "search_seconds": seconds}
            print(json.dumps(report.to_dict() | more | {"drift_score": score and score.to_dict()}))
        else:
            with contextlib.redirect_stdout(sys.stderr if to_stdout else sys.stdout):
                print_summary(table.name, report, seconds, true_drifts.summary_lines(score, report))
    finally:
        # The picture is wanted even if the reader of the summary has gone, as `head` does.
        pictures.draw(report, given.plot if share.leads else None, score.drifts if score else ())
    return 128 + session.stopped_by if session.stopped_by else 0


def _check_outputs(given: options.Run) -> None:
    if given.resume and (not given.checkpoint or given.overwrite):
        raise ValueError("--resume needs --checkpoint, and does not go with --overwrite")
    outputs = {
        "--checkpoint": given.checkpoint,
        "--predictions": given.predictions,
        "--plot": given.plot,
    }
    pictures.check_plot(given.plot)
    for source in filter(None, [given.source, given.labels]):
        check_outputs(source, outputs, given.start_from)


def _run_to_resume(given: options.Run, share: Share) -> checkpoint.Checkpoint | None:
    path = given.checkpoint
    if path and given.resume:
        if share.leads:
            archive.remove_drafts(path)
        seen = share.exchange("--resume", path.exists())
        if any(seen) and not all(seen):
            raise ValueError(f"process {seen.index(False)} does not see {path}, and needs a copy")
        if any(seen):
            saved = checkpoint.read(path, share)
            if saved.runner is None or saved.run is None:
                raise ValueError(f"{path} holds no run to resume; use --from to teach it more")
            return saved
        say("note", f"there is no checkpoint {path} yet, so the run starts from its first row")
    elif path and share.leads and path.exists() and not given.overwrite:
        raise ValueError(f"{path} exists: go on with it by --resume, or replace it by --overwrite")
    return None


def _check_writing(given: options.Run, resuming: bool) -> None:
    if given.as_json and given.predictions == STANDARD_OUTPUT:
        raise ValueError("--json and --predictions - would both write to standard output")
    for name in options.Writing.__annotations__:
        if vars(given)[name] and not given.predictions and not resuming:
            raise ValueError(f"--{name} adds to the predictions file, so it needs --predictions")
