"""Pure building blocks that the learners share. Only the names below are public."""

from jbels.layers.parts import RandomFeatures, RidgeOutput, Standardiser

__all__ = ["RandomFeatures", "RidgeOutput", "Standardiser"]
