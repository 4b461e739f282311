"""From a table's cells to its splits, its targets and a network's inputs."""
