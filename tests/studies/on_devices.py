"""Print a sweep's and a fleet's results. Arguments: devices, and perhaps a port and a rank."""

import json
import sys

import jax
import numpy as np

import jbels
from tests.streams import counting_compiles, drifting


def results():
    (xs, ys), config = drifting(600), jbels.AOSELM(n_hidden=10, chunk_size=4)
    sweep = jbels.sweep(config, xs, ys, grid={"ridge": [0.1, 1, 10]}, seeds=3)
    with counting_compiles() as compiles:
        fleet = jbels.evaluate(config, xs, ys, group=np.arange(600) % 40)
    assert compiles.count("jit(on_device)") <= 1
    alone = fleet.model.member(39).predict(xs)
    return [[run["accuracy"] for run in sweep.runs], fleet.predictions.tolist(), alone.tolist()]


if __name__ == "__main__":
    n_devices, *cluster = map(int, sys.argv[1:])
    jax.config.update("jax_num_cpu_devices", n_devices)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(address, 2, cluster[1], coordinator_bind_address=address)
    answer = json.dumps([jax.device_count(), results()])
    print(f"\nresult {answer}\n", flush=True)
