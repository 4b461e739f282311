"""Sampling what an attempt uses of its processors, its memory and its GPUs."""

import re
import resource
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from stepwell.runner.gpus import are_attributable, read_gpus
from stepwell.runner.process_tree import ProcessTree
from stepwell.storage.records.trial import Usage

_MIN_INTERVAL, _MAX_INTERVAL = 0.1, 2.0
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProcessUsage(NamedTuple):
    cpu_seconds: float  # with those of their children that have ended
    memory: int
    mapped: int
    most_shared: int


def usage_of(processes: Iterable[psutil.Process]) -> ProcessUsage:
    cpu, memory, mapped, shared = 0.0, 0, 0, 0
    for process in processes:
        with suppress(psutil.Error):
            cpu += sum(process.cpu_times()[:4])
            own, of_files = _memory(process)
            memory, mapped = memory + own, mapped + of_files
            shared = max(shared, getattr(process.memory_info(), "shared", 0))
    return ProcessUsage(cpu, memory, mapped, shared)


class UsageMeter:
    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus if gpus and are_attributable(gpus) else []
        self._began = self._next = self._next_of_processes = time.monotonic()
        self._cpu_before = _reaped().ru_utime + _reaped().ru_stime
        self._cpu_of_living = self._busy = 0.0
        self._memory = self._gpu_memory = self._gpu_capacity = self._gpu_samples = 0
        self._mapped = self._most_shared = 0

    def sample(self, tree: ProcessTree) -> None:
        """Often at first, so that a short trial is measured too."""
        if (moment := time.monotonic()) < self._next:
            return
        self._next = moment + min(max((moment - self._began) / 10, _MIN_INTERVAL), _MAX_INTERVAL)
        if moment >= self._next_of_processes:
            self._sample_processes(tree)
            # Counting many pages is slow, and must not cost the GPUs their samples.
            self._next_of_processes = moment + 50 * (time.monotonic() - moment)
        self._sample_gpus()

    def _sample_processes(self, tree: ProcessTree) -> None:
        used = usage_of(tree.processes())
        self._cpu_of_living, self._memory = used.cpu_seconds, max(self._memory, used.memory)
        self._mapped = max(self._mapped, used.mapped)
        self._most_shared = max(self._most_shared, used.most_shared)

    def _sample_gpus(self) -> None:
        if readings := read_gpus(self._gpus) if self._gpus else []:
            fullest = max(readings, key=lambda reading: reading.memory)
            self._busy += sum(reading.busy for reading in readings) / len(readings)
            self._gpu_samples += 1
            if fullest.memory >= self._gpu_memory:
                self._gpu_memory, self._gpu_capacity = fullest.memory, fullest.capacity

    def finish(self) -> None:
        """The kernel's own count has the peak that fell between two samples."""
        self._cpu_of_living = 0
        if self._gpus and not are_attributable(self._gpus):  # someone has come meanwhile
            self._gpu_samples = 0
        # But it counts the pages of this process too, which a child has until it executes.
        if _reaped().ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._memory = max(self._memory, _reaped().ru_maxrss * _MAXRSS_UNIT - self._most_shared)

    @property
    def usage(self) -> Usage:
        seconds = _reaped().ru_utime + _reaped().ru_stime - self._cpu_before + self._cpu_of_living
        cores = round(seconds / (time.monotonic() - self._began), 3)
        usage = Usage(cpu=cores, memory=self._memory, mapped=self._mapped)
        gpu = {
            "gpu": round(self._busy / max(self._gpu_samples, 1), 4),
            "gpu_memory": self._gpu_memory,
            "gpu_capacity": self._gpu_capacity,
            "gpu_samples": self._gpu_samples,
        }
        return usage.replace(**gpu) if self._gpu_samples else usage


def _reaped() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _memory(process: psutil.Process) -> tuple[int, int]:
    """Its own bytes, and those of mapped files, which the kernel takes back when it needs to.

    A loader's workers share most of their pages, which are to be counted once.
    """
    with suppress(OSError, KeyError):  # only Linux tells them apart
        text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        sizes = {name: int(kb) << 10 for name, kb in re.findall(r"(\w+): +(\d+) kB", text)}
        return sizes["Pss"] - sizes["Pss_File"], sizes["Pss_File"]
    if sys.platform == "linux":
        return process.memory_full_info().pss, 0
    return process.memory_info().rss, 0
