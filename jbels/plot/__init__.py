"""Pictures of results. Each function takes an `Axes`, or makes one, and returns it."""

from jbels.plot.learning import accuracy, memory, occupancy, reliability
from jbels.plot.studies import critical_difference, heat_map
from jbels.plot.uses import forecast, importances, outlook, precision_recall, ranking

__all__ = [
    "accuracy",
    "critical_difference",
    "forecast",
    "heat_map",
    "importances",
    "memory",
    "occupancy",
    "outlook",
    "precision_recall",
    "ranking",
    "reliability",
]
