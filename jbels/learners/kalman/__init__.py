"""KalmanBELS: an ensemble of online models that forget at different rates.

Each model of the ensemble is a *head*, and heads that share an algorithm form a *family*. Boosted
trees predict a row first, and tell the other heads which columns matter. Those read the row
standardised, or as random features. A combiner weighs all heads by how well they have predicted
lately. `docs/kalman-bels.md` has the equations.

A *memory* is the time constant of exponential forgetting, in labelled rows unless it says
otherwise. A *block* is the rows that go through each part together.

A good order in which to read:

    config.py       the settings that users see
    state.py        what is learned, and how it starts and grows
    definition.py   `predict` and `step`, which join all the rest
    tasks.py        what differs between classification and regression
    heads/          the interface of a family, and a file for each
    trees/          the parts of the boosted trees
    filters.py      the Kalman filter that most heads and the combiner are made of
    combiner.py     from the heads' predictions to one
    advantage.py    how the trees compare with the other heads
    spec.py         which heads there are, and their settings
    skew.py         logarithms of skewed columns, beside `layers/scaler.py` and `layers/extremes.py`
    drift.py        the drift signal for classes
    monitors.py     the drift signal for quantities
    intervals.py    the width of prediction intervals
    learner.py      the choice between that definition and the native kernel
    kernel.py       what the kernel takes, and `custom_call.py` the way to it from JAX
"""
