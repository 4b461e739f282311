"""The searcher on a cluster: one Katib Experiment for each of a run's jobs in KFP.

axes         a space as Katib's parameters, and back
pods         a training's pod
controllers  what makes those pods: a Job, a TrainJob or a PyTorchJob
manifests    all that a run creates
searcher     in the step's pod: watches the trainings, and records those that died
experiment   grows the Experiment
direct       the trainings that Katib does not start
queue        why trials wait, and for how long they may
diagnosis    what a pod says about its trial
verdicts     writing that down
claims       from Katib's proposal to a trial
trial        in the training's pod: runs the harness, with `collector` and `nodes`
cleanup      what stays of a search, and for how long
cluster      the Kubernetes API, and `objects` what it returns
"""
