"""One TensorBoard for all the trials of a run."""
