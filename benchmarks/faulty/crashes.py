"""Raises an exception unless its rate is low."""

import sys

rate = float(sys.argv[1])
if rate >= 0.01:
    raise ValueError(f"the schedule has no entry for {rate}")
print(f"loss={1 / (1 + rate)}")
