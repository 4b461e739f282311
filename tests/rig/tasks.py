"""A stand-in for Argo. It calls a compiled pipeline's components, without a process for each."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import yaml
from kfp import dsl

import stepwell
from rig import warm
from stepwell.engines.kubeflow.katib import deadlines, lease
from stepwell.storage.runs import open_run

LOSS = {"train.command": "echo loss={x}", "tune.metric": "loss"}
LOSS["tune.space"] = {"x": {"min": 0.1, "max": 1.0}}


def write_project(files):
    for name, text in ({"stepwell.yaml": "name: lab\n"} | files).items():
        (path := Path("project", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def tasks_of(pipeline):
    """Those that have a pod, by name."""
    components = pipeline["components"]
    graphs = [each["dag"] for each in (pipeline["root"], *components.values()) if "dag" in each]
    every = (task for graph in graphs for task in graph["tasks"].values())
    return {
        task["taskInfo"]["name"]: task
        for task in every
        if "executorLabel" in components[task["componentRef"]["name"]]
    }


@contextmanager
def running_each(kfp_server):
    """Every run that the server is sent goes through its tasks, in a thread."""

    def execute(run, tasks):
        try:
            state = "FAILED" if tasks.all() else "SUCCEEDED"
        except BaseException:
            run["state"] = "FAILED"
            raise
        run["state"] = "CANCELED" if run["state"] == "CANCELING" else state

    with ThreadPoolExecutor() as threads:
        begun = []
        kfp_server.on_run = lambda run: begun.append(
            threads.submit(execute, run, Tasks.sent_to(kfp_server))
        )
        yield
    for each in begun:
        each.result()


class Tasks:
    def __init__(self, pipeline, job="job", **form):
        self._pipeline, self.job, self.shown = pipeline, job, {}
        fields = pipeline["root"]["inputDefinitions"]["parameters"]
        self._form = {name: field["defaultValue"] for name, field in fields.items()} | form
        self._tasks = tasks_of(pipeline)

    @classmethod
    def of(cls, settings, job="job", **form):
        """For the code in project/, by default a command that needs none."""
        write_project({})
        file = stepwell.compile("project", set=LOSS | settings)
        return cls(next(yaml.load_all(file.read_text(), yaml.CSafeLoader)), job, **form)

    @classmethod
    def sent_to(cls, kfp_server):
        """Those of the last run that it was sent."""
        run = kfp_server.runs[-1]
        return cls(run["pipeline_spec"]["pipeline_spec"], run["run_id"])

    @property
    def run(self):
        return open_run(self.uri)

    def all(self):
        """The exit status of the task that fails, or 0. The exit task runs in any case."""
        stages = sorted(name for name in self._tasks if name.startswith("tune-"))
        names = ("preprocess", "train", *stages, "evaluate", "register")
        status = self(*(name for name in names if name in self._tasks))
        assert self("finish") == 0
        return status

    def __call__(self, *names):
        try:
            for name in names:
                if name in ("preprocess", "finish") or self.uri != "unchanged":
                    self._call(name)
        except SystemExit as exit:
            return exit.code
        return 0

    @contextmanager
    def killed_in(self, step):
        """Run the step in a process, which afterwards gets no time to clean up."""
        code = f"from {lease.__package__} import deadlines, lease\n"
        code += f"deadlines.SECONDS, lease.SECONDS = {deadlines.SECONDS, lease.SECONDS}\n"
        code += f"from stepwell.engines import kubeflow; kubeflow.advance{self.uri, step, self.job}"
        task = warm.Popen([sys.executable, "-c", code])
        try:
            yield
        finally:
            task.kill()
            task.wait()

    def without_baseline(self):
        assert self("preprocess") == 0
        baseline = self.run.trials.add_baseline({}).begin_attempt()
        baseline.update(state="succeeded", value=100.0, ended=baseline.attempt.started)
        self.run.save_step(self.run.current_step().replace(state="succeeded"))
        return self

    def page(self, task, artifact="verdict"):
        return Path(self.shown[task][artifact].path).read_text()

    def _call(self, name):
        task, kind = self._tasks[name], name.partition("-")[0]
        declared = self._pipeline["components"][task["componentRef"]["name"]]
        self.shown[name] = outputs = {
            key: getattr(dsl, output["artifactType"]["schemaTitle"].removeprefix("system."))(
                uri=str(Path("shown", self.job, name, key).resolve())
            )
            for key, output in declared["outputDefinitions"]["artifacts"].items()
        }
        given = {key: self._value(each) for key, each in task["inputs"]["parameters"].items()}
        inputs = {key: int(each) if type(each) is float else each for key, each in given.items()}
        component = getattr(import_module(f"stepwell.engines.kubeflow.components.{kind}"), kind)
        if uri := component.python_func(**inputs, **outputs):
            self.uri = uri

    def _value(self, given):
        if given.get("componentInputParameter", "").endswith("preprocess-Output"):
            return self.uri
        if field := given.get("componentInputParameter"):
            return self._form[field.removeprefix("pipelinechannel--")]
        constant = given["runtimeValue"]["constant"]
        return self.job if constant == dsl.PIPELINE_JOB_ID_PLACEHOLDER else constant
