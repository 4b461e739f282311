"""Sound, but it never touches a GPU, and takes as many seconds as its second argument says."""

import sys
import time

rate, seconds = map(float, sys.argv[1:])
for epoch in range(1, 6):
    time.sleep(seconds / 5)
    print(f"epoch {epoch} loss={1 / (1 + rate * epoch)}")
