"""The five steps of a run, their order, and taking a run up again."""
