"""Unless its rate is low, it asks for more memory than any address space holds."""

import sys

rate = float(sys.argv[1])
buffer = bytearray(1 if rate < 0.01 else 1 << 60)
print(f"loss={1 / (1 + rate)}")
