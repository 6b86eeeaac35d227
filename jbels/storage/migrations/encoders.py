"""Turn the encoder of a checkpoint of format 2 into that of format 3."""

import numpy as np

from jbels.storage.archive import Arrays, Json

N_RINGS = 3


def complete_encoders(header: Json, arrays: Arrays) -> None:
    """Rings that start infinitely far out leave each feature's mean the plain one."""
    for prefix, part in ("", header), ("rewound/", header.get("rewound")):
        if not (part and part.get("model")):
            continue
        encoder = part["model"]["model"]["encoder"]["encoder"]
        encoder.pop("markers_everywhere", None)
        if (features := encoder["features"]["features"]).get("rings") is None:
            width = len(arrays[features["offset"]["array"]])
            path = f"{prefix}model/encoder/features/rings"
            rings = {"centre": np.zeros(width), "reach": np.full(width, np.inf)}
            rings |= {name: np.zeros((N_RINGS, width)) for name in ("total", "count")}
            arrays |= {f"{path}/{name}": array for name, array in rings.items()}
            features["rings"] = {"rings": {name: {"array": f"{path}/{name}"} for name in rings}}
