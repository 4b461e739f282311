"""Never applies its update, so the loss stays where it began."""

import sys

rate = float(sys.argv[1])
weight = 1 + rate
for epoch in range(1, 9):
    update = -rate * 2 * weight
    print(f"epoch {epoch} loss={weight * weight}")
