"""How fast secrets are masked in a script's output, beside the speed at which Python prints it."""

import io
import random
import time
from collections.abc import Iterator

from figures import Bench, Figure

from stepwell.runner.masking import MaskedStream, Masker

LINES, CHUNK = 1_000_000, 1 << 16


def measure(bench: Bench) -> Iterator[Figure]:
    draw, output = random.Random(bench.seed), io.StringIO()
    began = time.process_time()
    for step in range(LINES):
        print(f"epoch {step // 1000} step {step}: loss={draw.random():.6f} lr=3e-04", file=output)
    printing, text = time.process_time() - began, output.getvalue().encode()
    for count in (1, 5, 20):
        masker = Masker()
        masker.learn({f"API_KEY_{each}": draw.randbytes(20).hex() for each in range(count)})
        stream, began = MaskedStream(masker), time.process_time()
        for start in range(0, len(text), CHUNK):
            stream.feed(text[start : start + CHUNK])
        masking, size = time.process_time() - began, len(text) / 1e6
        evidence = f"{size / masking:,.0f} MB/s, and print makes {size / printing:,.0f} MB/s"
        yield Figure(f"masking {count} secrets, against print", printing / masking, evidence, 1)
