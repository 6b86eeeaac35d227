"""The parts of BELS that can be swapped, with the paper's own: its feature map, vote and pruning.

A part is a `jbels.extend.record`, and goes into the config. Its methods are compiled, so they must
be pure. Declare sizes and texts `static`; its other numbers are traced, and can be swept.
"""

from jbels.learners.bels.features import BroadFeatures, FeatureMap
from jbels.learners.bels.pruning import Pruning, Review
from jbels.learners.bels.vote import Ballots, HardVote, SoftVote, Vote

__all__ = [
    "Ballots",
    "BroadFeatures",
    "FeatureMap",
    "HardVote",
    "Pruning",
    "Review",
    "SoftVote",
    "Vote",
]
