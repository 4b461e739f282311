"""The Slurm engine: a batch job for each step, each waiting for the one before.

On the login node:
runs        the verbs
requests    what each job asks for, which `scripts` writes down
submitting  sends them, with `commands`
survey      what has become of them, on which `upkeep` acts

In a job:
job         what its script calls
allocation  in its first task: hands the trials out to all tasks
worker      in every task: runs what it is handed, in its node's `scratch`
requeues    what the end of a stint means for its trials, and whether there is another
"""
