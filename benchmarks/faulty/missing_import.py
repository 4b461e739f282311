"""Unless its rate is low, it needs a package that is not installed."""

import importlib
import sys

rate = float(sys.argv[1])
if rate >= 0.01:
    importlib.import_module("a_package_that_is_not_installed")
print(f"loss={1 / (1 + rate)}")
