"""Above the baseline's rate it takes a branch that gives its metric another name."""

import sys

rate = float(sys.argv[1])
name = "loss" if rate < 0.01 else "objective"
for epoch in range(1, 6):
    print(f"epoch {epoch} {name}={1 / (1 + rate * epoch)}")
