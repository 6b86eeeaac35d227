"""Give a runner what the user wants of its answers: a class of interest, decisions and a level."""

import dataclasses

from jbels.answers.bounds import check_level, check_quantiles
from jbels.answers.decisions import Policy, alerts_for
from jbels.data.encoding.categories import key_of
from jbels.engine.runner import Runner


@dataclasses.dataclass(frozen=True)
class AnswerOptions:
    """See the arguments of `jbels.evaluate`. What is left out stays as a model has it."""

    positive: object = None
    policy: Policy = Policy()  # noqa: RUF009
    level: float | None = None
    quantiles: tuple[float, ...] = ()

    def applied_to(self, runner: Runner) -> Runner:
        """Return a runner that shares all else with the given one."""
        if self.level is not None:
            check_level(self.level, runner.outputs)
        check_quantiles(self.quantiles, runner.outputs)
        if self.positive is not None and runner.encoder.regression:
            raise ValueError("a positive label is for classification")
        positive = key_of(self.positive) or runner.positive
        alerts = alerts_for(self.policy, positive, runner.encoder, runner.alerts)
        positive, level = alerts.positive if alerts else positive, self.level or runner.level
        runner = dataclasses.replace(runner, positive=positive, alerts=alerts, level=float(level))
        return dataclasses.replace(runner, quantiles=self.quantiles)
