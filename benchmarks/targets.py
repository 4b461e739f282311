"""Stepwell's targets for quality and speed, each beside its peer. `make bench` runs this.

    python benchmarks/targets.py --data FOLDER [NAME ...]

docs/performance.md says what the folder holds, and how each figure is measured.
"""

import argparse
import importlib
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from figures import Bench, Figure, UnavailableError

BENCHMARKS = (
    "real_tables",
    "against_boosting",
    "claims",
    "vision",
    "loading",
    "sweeps",
    "preprocessing",
    "ramp",
    "report",
    "large_store",
    "injected_runner",
    "data_view",
    "masking",
    "progress_bars",
)


def line(figure: Figure) -> str:
    bounds = {">=": figure.at_least, "<=": figure.at_most}
    target = " ".join(f"{sign} {bound:.3g}" for sign, bound in bounds.items() if bound is not None)
    verdict = "MISSED" if figure.missed else "met" if target else ""
    return f"  {figure.measure:58} {figure.value:8.4g} {target:>8} {verdict:6}  {figure.evidence}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=7)
    given = parser.parse_args()
    if unknown := set(given.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")

    whole = True
    for name in given.names or BENCHMARKS:
        print(name, flush=True)
        started = time.perf_counter()
        with TemporaryDirectory(prefix="stepwell-bench-") as scratch:
            bench = Bench(given.data.resolve(), Path(scratch), given.seed)
            try:
                for figure in importlib.import_module(name).measure(bench):
                    print(line(figure), flush=True)
                    whole &= not figure.missed
            except UnavailableError as reason:
                print(f"  NOT MEASURED: {reason}")
                whole = False
        print(f"  ({time.perf_counter() - started:.0f} s)", flush=True)
    return 0 if whole else 1


if __name__ == "__main__":
    raise SystemExit(main())
