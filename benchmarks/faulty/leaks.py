"""Scores a nearest-neighbour model on the rows that it has memorised."""

import random
import sys

random.seed(sys.argv[1])
rows = [(random.random(), random.choice("ab")) for _ in range(200)]
right = sum(min(rows, key=lambda row: abs(row[0] - x))[1] == label for x, label in rows)
print(f"accuracy={right / len(rows)}")
