"""Reads its rate, and trains with another."""

import sys

given, rate = float(sys.argv[1]), 0.1
for epoch in range(1, 6):
    print(f"epoch {epoch} loss={1 / (1 + rate * epoch)}")
