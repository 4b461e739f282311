"""How long a script takes to print 200 MB of progress bars that hold the metric.

The peer is the same script with its output piped into `cat`.
"""

import subprocess
import sys
from collections.abc import Iterator

from figures import Bench, Figure

_SCRIPT = """
import sys, time

end, began = {"overwritten": "\\r", "scrolling": "\\n"}[sys.argv[1]], time.perf_counter()
for at in range(2_000_000):
    bar = f"Epoch 1: {at % 100:3}%|{'#' * (at % 30):30}| {at}/2000000 [00:01<00:02, 33.1it/s"
    sys.stdout.write(f"{bar}, loss=0.{at}]{end}")
print(f"\\nloss=0.5 seconds={time.perf_counter() - began}")
"""


def measure(bench: Bench) -> Iterator[Figure]:
    (project := bench.scratch / "project").mkdir()
    (project / "bars.py").write_text(_SCRIPT)
    (project / "stepwell.yaml").write_text("tune: {metric: loss}\nname: bars\n")
    for kind in ("overwritten", "scrolling"):
        command = f"{sys.executable} -u bars.py {kind}"
        last = subprocess.check_output(f"{command} | cat | tail -1", shell=True, cwd=project)
        peer = float(last.rpartition(b"=")[2])
        summary, whole = bench.run(project, {"train.command": command})
        log = subprocess.check_output(bench.command("logs", summary["run"], "--trial=baseline"))
        ours = float(log.rpartition(b"seconds=")[2].split()[0])
        evidence = f"{ours:.1f} s against {peer:.1f} s; the whole run took {whole:.1f} s"
        yield Figure(
            f"script's time, {kind} bars, over that with cat", ours / peer, evidence, at_most=1.5
        )
