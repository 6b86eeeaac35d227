"""The names on disk in checkpoint format 2. They never change, whatever the code calls things.

When an attribute is renamed, write its field as `name_on_disk=attribute`. When a field is added,
give it in `absent` the value that keeps the behaviour of the files that lack it. A test checks that
every field of these classes is here, and that no name has left.
"""

from jbels.storage.schema import (
    answers,
    aoselm,
    drift,
    encoding,
    engine,
    evaluation,
    features,
    kalman,
    learners,
    live,
)

# The parts of states. An array is stored under the path of names that leads to it.
STATES = (*learners.STATES, *aoselm.STATES, *kalman.STATES, *drift.STATES)
ENTRIES = {entry.kind: entry for entry in STATES}
# What the header holds, by the name of its kind.
RECORDS = {
    name: entry
    for part in (learners, aoselm, kalman, encoding, features, answers, engine, evaluation, live)
    for name, entry in part.RECORDS.items()
}
