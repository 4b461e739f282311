"""The Slurm engine: a batch job for each step, each waiting for the one before.

`engine` is the way in on the login node, and `job` inside a job. A job that has trained may replace
those after it: with arrays if trials prove long, or with smaller ones if few are left.
"""
