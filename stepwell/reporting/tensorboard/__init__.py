"""One TensorBoard for all the trials of a run."""

BOARD_PORT = 6006
