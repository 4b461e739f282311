"""Unless its rate is low, it gets the signal with which a scheduler takes a node back."""

import signal
import sys

rate = float(sys.argv[1])
if rate >= 0.01:
    signal.raise_signal(signal.SIGTERM)
print(f"loss={1 / (1 + rate)}")
