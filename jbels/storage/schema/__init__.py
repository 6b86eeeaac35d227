"""The names on disk in checkpoint format 2. They never change, whatever the code calls things.

When an attribute is renamed, write its field as `name_on_disk=attribute`. When a field is added,
give it in `absent` the value that keeps the behaviour of the files that lack it. A test checks that
every field of these classes is here, and that no name has left.
"""

from jbels.storage.schema import aoselm, drift, host, kalman, learners

# The parts of states. An array is stored under the path of names that leads to it.
STATES = (*learners.STATES, *aoselm.STATES, *kalman.STATES, *drift.STATES)
ENTRIES = {entry.kind: entry for entry in STATES}
# What the header holds, by the name of its kind.
RECORDS = learners.RECORDS | aoselm.RECORDS | kalman.RECORDS | host.RECORDS
