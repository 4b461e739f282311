"""The Kubeflow engine. Compiled pipelines call the names below, so their signatures can only grow.

runs, versions, schedules   what a user asks of KFP, through `server`
staging                     local data and code, put where pods can reach them
tasks                       what a task does, with its `form` and its `outputs`
board                       TensorBoard as a Deployment
"""

from stepwell.engines.kubeflow.tasks import advance, finish, handed_on, start, tune

__all__ = ["advance", "finish", "handed_on", "start", "tune"]
