"""The Slurm engine: a batch job for each step, each waiting for the one before.

`engine` is the way in on the login node, and `job` inside a job.
"""
