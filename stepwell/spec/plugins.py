"""The parts that can be added to, each with the code behind it, which is imported on first use.

docs/contributing.md shows how to add one.
"""

# By tune.algorithm.
SAMPLERS = {
    "auto": "stepwell.tuning.samplers.auto:AutoSampler",
    "tpe": "stepwell.tuning.samplers.optuna:OptunaSampler",
    "random": "stepwell.tuning.samplers.optuna:OptunaSampler",
    "grid": "stepwell.tuning.samplers.optuna:OptunaSampler",
    "cmaes": "stepwell.tuning.samplers.optuna:OptunaSampler",
    "sobol": "stepwell.tuning.samplers.optuna:OptunaSampler",
}

# By the code of their finding, which tune.ignore may name. Findings are listed in this order.
GATES = {
    "no-model": "stepwell.tuning.gates.results:no_model",
    "not-learning": "stepwell.tuning.gates.results:not_learning",
    "suspect-result": "stepwell.tuning.gates.winners:suspect_result",
    "last-not-best": "stepwell.tuning.gates.winners:last_not_best",
    "tuned-on-test": "stepwell.tuning.gates.winners:tuned_on_test",
    "test-not-held-out": "stepwell.tuning.gates.winners:not_held_out",
    "metric-unreported": "stepwell.tuning.gates.constraints:metric_unreported",
    "infeasible": "stepwell.tuning.gates.constraints:infeasible",
    "constrained": "stepwell.tuning.gates.constraints:better_but_infeasible",
    "target-reached": "stepwell.tuning.gates.constraints:target_reached",
    "leak": "stepwell.tuning.gates.results:leak",
    "oversized-request": "stepwell.tuning.gates.usage:oversized_request",
    "best-at-edge": "stepwell.tuning.gates.edges:best_at_edge",
    "within-noise": "stepwell.tuning.gates.noise:within_noise",
    "params-ignored": "stepwell.tuning.gates.params_ignored:params_ignored",
    "gpu-idle": "stepwell.tuning.gates.usage:gpu_idle",
    "over-budget": "stepwell.tuning.gates.budget:over_budget",
}

# By the scheme of a URL. A location without one is a folder.
STORES = {
    "s3": "stepwell.storage.s3:S3Store",
    "gs": "stepwell.storage.gcs:GcsStore",
}

# Of a command. Where several have the same series, the first one counts.
METRIC_SOURCES = {
    "stepwell.log": "stepwell.runner.metrics.files:LoggedLines",
    "val_dict_list.json": "stepwell.runner.metrics.files:DictList",
    "tune.metrics_file": "stepwell.runner.metrics.text_files:MetricsFile",
    "tensorboard": "stepwell.runner.metrics.events:EventFiles",
    "output": "stepwell.runner.metrics.printed:Printed",
    "csv": "stepwell.runner.metrics.text_files:CsvLogs",
    "wandb": "stepwell.runner.metrics.wandb:WandbRuns",
    "mlflow.db": "stepwell.runner.metrics.mlflow:MlflowDatabases",
    "mlruns": "stepwell.runner.metrics.mlflow:MlflowFolders",
}
