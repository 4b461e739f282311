"""An engine decides where steps run, and nothing else."""
