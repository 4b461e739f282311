"""Taking a run up again, on any engine: what has to be done anew."""

from collections.abc import Callable, Mapping

from stepwell.errors import OUTAGES, Cause, InputError
from stepwell.runner.orphans import clean_up_after
from stepwell.spec import Spec
from stepwell.spec.steps import plan_steps, stage_step, training_steps
from stepwell.storage.advice import command_for
from stepwell.storage.claims import claim_run
from stepwell.storage.ranking import on_target
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.records.run import Resume
from stepwell.storage.records.step import ConfirmResult
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.retry import wait_until
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, training_name
from stepwell.workflow.changes import changes_search, outdates_training
from stepwell.workflow.lost_models import require_models

_MAX_ORPHAN_SECONDS = 90


def still_running(run: Run) -> InputError:
    return InputError(
        f"{run.id} is running. Wait for it, or: {command_for(run.store, 'cancel', run.id)}"
    )


def wait_for_orphans(run: Run) -> None:
    """Those that a driver which has died left on this machine."""
    for attempt in (trial.attempt for trial in run.trials.all() if not trial.finished):
        if attempt and attempt.harness and attempt.harness.is_here:
            wait_until(attempt.harness.is_gone, _MAX_ORPHAN_SECONDS)  # it stores its checkpoint
            clean_up_after(attempt)


def steps_to_redo(run: Run, spec: Spec, until: str | None = None) -> list[str]:
    """Empty if the run has done all that this spec asks."""
    steps = plan_steps(spec, until)
    pending = {name for name in steps if not run.has_passed(name)}
    if spec.registration.trial is None:
        pending |= _outdated_training(run, spec)
    if (spec.evaluate, spec.registration) != (run.spec.evaluate, run.spec.registration):
        pending.add("evaluate")
    first = next((place for place, name in enumerate(steps) if name in pending), None)
    return [] if first is None else plan_steps(spec)[first:]


def _outdated_training(run: Run, spec: Spec) -> set[str]:
    baseline, trials = run.trials.baseline(), run.trials.search()
    again, last, old = _runs_again(run, spec), stage_step(spec.tune.stages), run.spec
    outdated = {"train"} if changes_search(run, spec) else set()  # its gate judges the search
    is_mended = (outdated or not run.has_passed("train")) and baseline and again(baseline)
    if begins_anew(run, spec) or (is_mended and not trials):
        outdated.add("preprocess")  # nothing is proven yet, so the code is taken as it is now
    has_more = len(trials) < spec.trials or any(map(again, trials))
    if has_more and not (baseline and on_target([baseline, *trials], spec, run.objective)):
        # A gate has not judged those that were cancelled for a target or a budget.
        judged = [t for t in trials if t.finished and not (t.state == "cancelled" and again(t))]
        sizes = enumerate(spec.tune.ramp, start=1)
        short = (k for k, size in sizes if sum(t.record.stage == k for t in judged) < size)
        outdated.add(stage_step(next(short, spec.tune.stages)))
    if (spec.constraints, spec.tune.target) != (old.constraints, old.tune.target):
        outdated.add(last if spec.tune != old.tune else "confirm")  # another trial may win
    if {*spec.tune.ignore} != {*old.tune.ignore}:
        outdated.add(last)  # its gate judges all trainings
    if spec.tune.confirm != old.tune.confirm or any(map(again, _confirmations(run, spec))):
        outdated |= {"confirm", "evaluate"}
    return outdated


def _confirmations(run: Run, spec: Spec) -> list[Trial]:
    """Those of the present candidates, or all while those are not known."""
    step = run.step("confirm") if spec.tune.confirm else None
    if not (step and isinstance(step.result, ConfirmResult)):
        return run.trials.confirmations() if spec.tune.confirm else []
    names = {training_name(each.trial) for each in step.result.candidates}
    return [t for t in run.trials.confirmations() if training_name(t.record.confirms) in names]


def begins_anew(run: Run, spec: Spec) -> bool:
    """Whether the baseline gives way to a new one, which has nothing of it, not a checkpoint."""
    if outdates_training(run, spec):
        return True
    baseline, step = run.trials.baseline(), run.step("train")
    if not (baseline and baseline.has_result and step) or run.trials.search():
        return False
    # Only another training can show that what its gate has found in it is mended.
    stops = {finding.code for finding in step.findings if finding.level == "stop"}
    return bool(stops - {*spec.tune.ignore, "over-budget"})


def final_trials(run: Run, spec: Spec) -> list[Trial]:
    """Those that a resume will not run again."""
    again = _runs_again(run, spec)
    trials = [*run.trials.search(), *_confirmations(run, spec)]
    return [trial for trial in trials if trial.finished and not again(trial)]


def kept_digest(run: Run, spec: Spec, until: str | None) -> str | None:
    """A run keeps its image for as long as it keeps its code, unless the spec names another."""
    is_new = spec.train.image != run.spec.train.image
    is_new = is_new or "preprocess" in steps_to_redo(run, spec, until)
    return None if is_new else run.record.image_digest


def reopen(
    run: Run,
    spec: Spec,
    engine: str,
    *,
    until: str | None = None,
    job: str | None = None,
    driver: Process | None = None,
    staged: Spec | None = None,
    image_digest: str | None = None,
) -> Run:
    """Claim a run that nobody drives. Its `job` may call this again, as on a retry.

    `staged` is the spec to store, if the engine has uploaded what it names. That is no change.
    """
    if job and run.record.job == job:
        return run
    redo, steps = steps_to_redo(run, spec, until), plan_steps(spec, until)
    require_models(run, spec, redo)
    if spec.registration.trial is not None:  # the run keeps what it has to show of its search
        passed = [step for step in training_steps(spec) if run.has_passed(step)]
        steps = [steps[0], *passed, *steps[1:]]
    digest = image_digest or kept_digest(run, spec, until)
    owner = {"engine": engine, "job": job, "driver": driver, "image_digest": digest}
    return _claim(run, staged or spec, steps, redo, begins_anew(run, spec), owner)


def retry_step(run: Run, step: str) -> Run:
    """Resume a run under its own job, which repeats no step before this one."""
    record, every = run.record, plan_steps(run.spec)
    redo = every[every.index(step) :]
    owner = {"engine": record.engine, "job": record.job, "image_digest": record.image_digest}
    return _claim(run, run.spec, record.steps, redo, False, owner)


def _claim(
    run: Run, spec: Spec, steps: list[str], redo: list[str], anew: bool, owner: Mapping[str, object]
) -> Run:
    searched = run.trials.search() if stage_step(spec.tune.stages) in redo else []
    trials = run.trials.trainings() if "train" in redo and not anew else searched
    trials += _confirmations(run, spec) if "confirm" in redo else []
    # Before the claim, so that a resume that is killed here leaves nothing half done.
    again = _runs_again(run, spec)
    for trial in (each for each in trials if not each.finished or again(each)):
        trial.withdraw_cancel()
        if trial.finished:
            trial.update(state="interrupted")
    number, earlier = run.resumes + 1, run.last_resume.reopened if run.last_resume else {}
    plan = {
        "steps": steps,
        "spec": spec.with_defaults(),
        "reopened": earlier | dict.fromkeys(redo, number),
        "baseline": number if anew and run.trials.baseline() else run.baseline_resume,
    }
    return claim_run(run, Resume(number=number, **owner, **plan))


def _runs_again(run: Run, spec: Spec) -> Callable[[Trial], bool]:
    """Those that ended without a verdict on their parameters, or by what has stopped the run."""
    gated = step.findings if (step := run.unfinished_training()) else []
    mended = {each.code for each in gated if each.level == "stop"} - {*spec.tune.ignore}

    def runs_again(trial: Trial) -> bool:
        if trial.state == "cancelled":
            return not trial.is_cancelled_by_user()
        if trial.kind == TrialKind.BASELINE:
            return trial.state == "failed" and trial.cause not in spec.tune.ignore
        return trial.cause in (*OUTAGES, Cause.CANNOT_START, *mended)

    return runs_again
