"""The searcher on a cluster: one Katib Experiment for each run, and a Job for each training.

axes        a space as Katib's parameters, and back
manifests   the Job and the Experiment
searcher    in the step's pod: grows the Experiment, and records trials that died
queue       why trials wait, and for how long they may
diagnosis   what a pod says about its trial
trial       in the trial's pod: takes a number and runs the harness
cleanup     what stays of a search, and for how long
cluster     the Kubernetes API, and `objects` what it returns
"""
