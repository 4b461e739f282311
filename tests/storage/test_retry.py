import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell.errors import InputError
from stepwell.storage import in_parallel, retry


class Service:
    """It fails for a time that lies between the timeout and the patience."""

    def __init__(self, seconds=1.5, tries=3):
        self.back_at, self.needed, self.tries = time.monotonic() + seconds, tries, 0

    def ask(self, *_):
        return retry.with_retries(self._answer, lambda error: isinstance(error, ConnectionError))

    def _answer(self):
        self.tries += 1
        if time.monotonic() < self.back_at or self.tries <= self.needed:
            raise ConnectionError
        return "answer"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    monkeypatch.setattr("tenacity.nap.time", Naps)
    monkeypatch.setattr(retry, "_noticed_at", float("-inf"))


class Naps:
    @staticmethod
    def sleep(_):
        time.sleep(0.05)


def test_work_waits_in_all_its_threads_and_says_so_once():
    said, service = [], Service(2)
    with retry.waiting_out_outages(said.append), retry.waiting_out_outages():
        assert in_parallel(service.ask, range(3)) == ["answer"] * 3
    [line] = said
    assert line.startswith("the store has been away for ")
    with pytest.raises(ConnectionError):
        Service(600).ask()
    assert retry.timeout_message() == "Gave up after 1 s, which STEPWELL_TIMEOUT sets."


def test_patience_has_an_end(monkeypatch):
    monkeypatch.setenv("STEPWELL_PATIENCE", "2")
    with retry.waiting_out_outages():
        with pytest.raises(ConnectionError):
            Service(600).ask()
        assert retry.timeout_message() == "Gave up after 2 s, which STEPWELL_PATIENCE sets."
    monkeypatch.setenv("STEPWELL_PATIENCE", "1h")
    with pytest.raises(InputError, match="STEPWELL_PATIENCE should"), retry.waiting_out_outages():
        pass


def test_a_process_that_the_work_starts_is_as_patient():
    code = "from stepwell.storage import retry; print(retry.timeout_message())"
    with retry.waiting_out_outages():
        printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "Gave up after 1800 s, which STEPWELL_PATIENCE sets.\n"


def test_once_holds_for_its_own_thread_only():
    service = Service(0)
    with retry.waiting_out_outages(), retry.once():
        with pytest.raises(ConnectionError):
            service.ask()
        assert service.tries == 1
        with ThreadPoolExecutor() as threads:
            assert threads.submit(service.ask).result() == "answer"


def test_ctrl_c_ends_the_wait_of_every_thread():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt), retry.waiting_out_outages():
        in_parallel(Service(600).ask, range(3))
