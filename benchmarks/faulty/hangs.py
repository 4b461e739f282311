"""Waits for ever, unless its rate is low."""

import sys
import threading

rate = float(sys.argv[1])
if rate >= 0.01:
    threading.Event().wait()
print(f"loss={1 / (1 + rate)}")
