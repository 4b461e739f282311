"""Gradient descent on a steep bowl, which only a low rate survives."""

import sys

rate, weight = float(sys.argv[1]), 1.0
for epoch in range(1, 6):
    for _ in range(400):
        weight -= rate * 400 * weight
    print(f"epoch {epoch} loss={weight * weight}")
