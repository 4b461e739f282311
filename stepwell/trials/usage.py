"""Sampling what an attempt uses of its processors, its memory and its GPUs."""

import resource
import sys
import time
from contextlib import suppress

import psutil

from stepwell.records.trial import Usage
from stepwell.trials.family import Family
from stepwell.trials.gpus import read_gpus

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Meter:
    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus
        self._began = self._next = time.monotonic()
        self._cpu_before = _ended().ru_utime + _ended().ru_stime
        self._cpu_of_living = self._busy = 0.0
        self._memory = self._gpu_memory = self._gpu_capacity = self._gpu_samples = 0

    def sample(self, family: Family) -> None:
        """Often at first, so that a short trial is measured too."""
        if (moment := time.monotonic()) < self._next:
            return
        cpu, memory = 0.0, 0
        for process in family.members():
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += _own_memory(process)
        self._cpu_of_living, self._memory = cpu, max(self._memory, memory)
        if readings := read_gpus(self._gpus) if self._gpus else []:
            fullest = max(readings, key=lambda reading: reading.memory)
            self._busy += sum(reading.busy for reading in readings) / len(readings)
            self._gpu_samples += 1
            if fullest.memory >= self._gpu_memory:
                self._gpu_memory, self._gpu_capacity = fullest.memory, fullest.capacity
        pause = min(max((moment - self._began) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._next = moment + max(pause, 50 * (time.monotonic() - moment))

    def finish(self) -> None:
        """The kernel's own count has the peak that fell between two samples."""
        self._cpu_of_living = 0
        # But it counts the pages of this process too, which a child has until it executes.
        if _ended().ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._memory = max(self._memory, _ended().ru_maxrss * _MAXRSS_UNIT)

    @property
    def usage(self) -> Usage:
        seconds = _ended().ru_utime + _ended().ru_stime - self._cpu_before + self._cpu_of_living
        usage = Usage(cpu=round(seconds / (time.monotonic() - self._began), 3), memory=self._memory)
        gpu = {
            "gpu": round(self._busy / max(self._gpu_samples, 1), 4),
            "gpu_memory": self._gpu_memory,
            "gpu_capacity": self._gpu_capacity,
            "gpu_samples": self._gpu_samples,
        }
        return usage.model_copy(update=gpu) if self._gpu_samples else usage


def _ended() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _own_memory(process: psutil.Process) -> int:
    """A loader's workers share most of their pages, which are to be counted once."""
    if sys.platform == "linux":
        return process.memory_full_info().pss
    return process.memory_info().rss
