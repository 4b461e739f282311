"""The built-in training loop, its networks and its metrics."""
