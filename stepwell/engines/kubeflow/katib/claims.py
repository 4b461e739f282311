"""From a point that Katib has proposed to a trial. The pod claims it or, if that dies, the step."""

from collections.abc import Sequence

from stepwell.engines.kubeflow.katib.axes import Axes
from stepwell.spec import Params
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


def claim(run: Run, job: str, stage: int, values: Sequence[str]) -> Trial | None:
    """None if the search has all its trials. A point that is taken gives way to one that is not.

    Katib knows nothing of the trials before a resume, and may repeat its own points too.
    """
    proposed, spec = Axes(run.spec).decode(values), run.spec

    def choose(taken: list[Params]) -> Params | None:
        if len(taken) >= spec.trials:
            return None
        if proposed not in taken or (spec.points and len(taken) >= spec.points):
            return proposed
        from stepwell.tuning.samplers.optuna import OptunaSampler

        return OptunaSampler(spec, run.objective).suggest(run.trials.search()[: len(taken)])

    return run.claim_trial(job, stage, choose)


def answer_for(run: Run, trial: Trial, values: Sequence[str]) -> Trial:
    """The trial whose result Katib should hear: if possible, one of the point that it proposed."""
    proposed = Axes(run.spec).decode(values)
    if trial.record.params == proposed:
        return trial
    twins = (each for each in run.trials.search() if each.record.params == proposed)
    return next((twin for twin in twins if twin.value is not None), trial)
