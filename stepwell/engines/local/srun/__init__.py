"""Trials in the tasks that srun starts: those of a batch job, or one on each node of salloc."""
