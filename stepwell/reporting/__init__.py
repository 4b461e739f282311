"""Presenting a run's records: as JSON, in the terminal, as an HTML report and in TensorBoard."""
