"""python with_ray.py FOLDER [--reuse-actors]

Ray listens on every interface, so this refuses to run where there is more than loopback.
"""

import os
import socket
import sys
from pathlib import Path

import plain
import ray
from ray import tune

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Run this in a network namespace that has nothing but loopback.")

folder = Path(sys.argv[1])
sweep = plain.settings(folder)
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(Path(__file__).parent)}
os.environ["HOME"] = str(folder)  # Ray leaves a token there
ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(folder / "r"))
results = tune.Tuner(
    lambda params: {"rmse": plain.train(folder, params)},
    param_space={
        name: (tune.loguniform if each["log"] else tune.uniform)(each["min"], each["max"])
        for name, each in sweep["space"].items()
    },
    tune_config=tune.TuneConfig(
        metric="rmse",
        mode="min",
        num_samples=sweep["trials"],
        reuse_actors="--reuse-actors" in sys.argv,
    ),
    run_config=tune.RunConfig(storage_path=str(folder / "results"), verbose=0),
).fit()
if results.num_errors:
    sys.exit(f"{results.num_errors} trials failed.")
print(results.get_best_result().metrics["rmse"])
