"""Python processes that start as forks of one that has done the slow imports.

Importing torch, pandas and Stepwell takes longer than most tests do. A warm process has the
caller's folder, environment, files and umask. It is not the caller's child, and it has every
library imported, so tests of process trees, start-up and imports use `subprocess` instead.

This file is also the server's program, so at the top it imports only the standard library.
"""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import contextmanager, suppress
from fcntl import F_DUPFD, fcntl
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

ADDRESS_VARIABLE = "RIG_WARM_SERVER"
FORK_SERVER = "stepwell.engines.local.forkserver"
_LIBRARIES = (
    *("torch._dynamo", "numpy.ma", "numpy.ctypeslib", "optuna", "cmaes", "scipy.stats", "h5py"),
    *("pandas", "pyarrow.parquet", "sklearn.ensemble", "kfp", "jinja2", "rich.live"),
    *("onnxscript", "torch.onnx._internal.exporter._compat", "torch.utils.tensorboard"),
    *("tabulate", "typer._click", "optuna.importance", "torch.profiler._cupti_monitor"),
    *("torch.export._trace", "onnxscript.function_libs.torch_lib.ops"),
)
# The last two import kserve, which few processes need and which reads their arguments.
_NOT_IMPORTED = ("__main__", ".sheet_to_csv", ".serving.app", ".serving.tensors")
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# These are read as Python or a library starts, which a fork cannot do again.
_READ_AT_START = (*_THREADS, "PYTHON", "LD_", "LC_", "LANG", "TZ", "HF_")
# In a shell script, this stands for `python`.
PYTHON = shlex.join([sys.executable, "-IS", __file__, "relay", sys.executable])
_FreshPopen = subprocess.Popen


def _start_up_settings(environment):
    given = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
    given.pop("PYTHONUNBUFFERED", None)
    return dict.fromkeys(_THREADS, "1") | given


def _split_flags(arguments):
    flags = list(takewhile(("-P", "-u").__contains__, arguments))
    return flags, arguments[len(flags) :]


class Popen(_FreshPopen):
    """As `subprocess.Popen`. It forks for `python [-P] [-u] -m MODULE`, `-c CODE` or `SCRIPT`.

    Any other command, or one whose start-up variables are not the server's, starts afresh.
    """

    _server = None

    def _may_fork(self, command):
        _, rest = _split_flags(command[1:])
        plain = rest and (rest[0] in ("-m", "-c") or not rest[0].startswith("-"))
        return plain and command[0] == sys.executable

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *more):
        shell, pipes, new_session = more[2], more[3:9], more[14]
        # A user, groups, a umask or a process group of its own is left to the real thing.
        is_special = any(each not in (None, -1) for each in (*more[10:14], more[15]))
        is_special = is_special or shell or executable or preexec_fn
        command = (
            [] if isinstance(args, str | bytes | os.PathLike) else list(map(os.fsdecode, args))
        )
        address = os.environ.get(ADDRESS_VARIABLE)
        if address and not is_special and self._may_fork(command):
            stdin, _, _, stdout, _, stderr = pipes
            files = {at: at if fd < 0 else fd for at, fd in enumerate((stdin, stdout, stderr))}
            given = os.environ if env is None else env
            request = {
                "command": command,
                "folder": Path(cwd or ".").absolute(),
                "environment": {name: os.fsdecode(value) for name, value in given.items()},
                "umask": _umask(),
                "new_session": new_session,
            }
            if self._fork(address, request, files | {fd: fd for fd in pass_fds}):
                self._close_pipe_fds(*pipes)
                return
        super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *more)

    def _fork(self, address, request, files):
        server = socket.socket(socket.AF_UNIX)
        server.connect(address)
        socket.send_fds(server, [b"."], list(files.values()))
        server.sendall(pickle.dumps(request | {"numbers": list(files)}))
        if pid := _receive_number(server):
            self._server, self.pid, self._child_created = server, pid, True
        else:
            server.close()
        return bool(pid)

    def _try_wait(self, flags):
        if not self._server:
            return super()._try_wait(flags)
        if flags & os.WNOHANG and not _is_readable(self._server):
            return 0, 0
        status = _receive_number(self._server)
        self._server.close()
        return self.pid, status

    def _internal_poll(self, *arguments, **options):
        if not self._server:
            return super()._internal_poll(*arguments, **options)
        if self.returncode is None and self._waitpid_lock.acquire(blocking=False):
            try:
                if self.returncode is None and _is_readable(self._server):
                    self._handle_exitstatus(self._try_wait(0)[1])
            finally:
                self._waitpid_lock.release()
        return self.returncode


class PopenWithWarmForkServer(Popen):
    """It takes the place of `subprocess.Popen`, where the local engine starts its fork server."""

    def _may_fork(self, command):
        return FORK_SERVER in command and super()._may_fork(command)


def run(command, input=None, timeout=900, check=False, **options):
    """As `subprocess.run`, with the output captured as text."""
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    defaults = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Popen(list(map(str, command)), **defaults | options) as process:
        try:
            output = process.communicate(input, timeout)
        except BaseException:
            process.kill()
            raise
    result = subprocess.CompletedProcess(process.args, process.returncode, *output)
    assert not (check and result.returncode), result.stderr
    return result


@contextmanager
def server():
    """One serves all the test workers. It imports nothing until it is first asked."""
    # Not under pytest's folder, since the path of a socket must be short.
    with (
        tempfile.TemporaryDirectory(prefix="warm-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(address := f"{folder}/socket")
        listener.listen(64)
        with _FreshPopen(
            [sys.executable, "-P", __file__, "serve", str(listener.fileno())],
            env=os.environ | dict.fromkeys(_THREADS, "1"),  # no thread pool survives a fork
            cwd=folder,
            stdin=subprocess.PIPE,  # it ends when this closes
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ) as process:
            listener.close()
            yield address
            process.kill()


def speed_up_kfp():
    """For its caller's name, kfp inspects the whole stack and every module."""
    from kfp.dsl import pipeline_task

    pipeline_task.inspect = SimpleNamespace(
        stack=lambda: [None, (None, None, None, sys._getframe(2).f_code.co_name)]
    )


def _umask():
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


def _is_readable(connection):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _receive_number(connection):
    data = connection.recv(4, socket.MSG_WAITALL)
    assert data, "the warm server has ended"
    return int.from_bytes(data)


def _send_number(connection, number):
    with suppress(OSError):  # the caller may have been killed
        connection.sendall(number.to_bytes(4))


def _import_everything():
    gc.disable()
    import stepwell

    ours = [module.name for module in pkgutil.walk_packages(stepwell.__path__, "stepwell.")]
    with warnings.catch_warnings(action="ignore"):
        for name in (*_LIBRARIES, *ours):
            if not name.endswith(_NOT_IMPORTED) and ".templates" not in name:
                with suppress(Exception):  # the process that needs the module will say what failed
                    importlib.import_module(name)
    _fill_caches()
    speed_up_kfp()
    gc.freeze()
    gc.enable()


def _fill_caches():
    """Do once what is slow the first time: compile the templates."""
    from stepwell.reporting.html.page import _templates

    for name in _templates().list_templates(extensions=["html"]):
        _templates().get_template(name)


def _serve(listener):
    settings, callers = _start_up_settings(os.environ), {}
    wake_up, on_signal = socket.socketpair()
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        return
    _import_everything()
    on_signal.setblocking(False)
    signal.set_wakeup_fd(on_signal.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready := select.select([listener, wake_up, sys.stdin], [], [])[0]):
        if wake_up in ready:
            wake_up.recv(4096)
            _report_exits(callers)
        if listener not in ready:
            continue
        caller, _ = listener.accept()
        _, files, _, _ = socket.recv_fds(caller, 1, 64)
        pid = 0
        with caller.makefile("rb") as stream, suppress(EOFError, pickle.UnpicklingError):
            request = pickle.load(stream)
            if _start_up_settings(request["environment"]) == settings and not (pid := os.fork()):
                try:
                    signal.set_wakeup_fd(-1)
                    stream.close()
                    for each in (listener, wake_up, on_signal, *callers.values()):
                        each.close()
                    _become(request, files, caller)
                    os._exit(_run_python(request["command"][1:]))
                finally:
                    traceback.print_exc()
                    os._exit(70)
        for file in files:
            os.close(file)
        if pid:
            callers[pid] = caller
        else:
            _send_number(caller, 0)
            caller.close()


def _report_exits(callers):
    while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with callers.pop(ended[0]) as caller:
            _send_number(caller, ended[1])


def _become(request, files, caller):
    """Take on all that a child of the caller would have inherited."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if request["new_session"]:
        os.setsid()
    _send_number(caller, os.getpid())
    caller.close()
    # They move out of the way first, as one may have the number that another is to get.
    moved = [fcntl(file, F_DUPFD, max(request["numbers"]) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(moved, request["numbers"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(request["folder"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    sys.stdout.reconfigure(line_buffering=os.isatty(1) or "PYTHONUNBUFFERED" in os.environ)
    # Or two runs would agree by accident, where a test expects a seed to make them agree.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    subprocess.Popen = PopenWithWarmForkServer


def _run_python(arguments):
    """Do as the interpreter would, and return its exit status."""
    status = 0
    try:
        _run_main(arguments)
    except SystemExit as exit:
        status = exit.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    return status


def _run_main(arguments):
    flags, (kind, *rest) = _split_flags(arguments)
    if "-u" in flags:
        sys.stdout.reconfigure(line_buffering=True)
    if "-P" not in flags:
        sys.path.insert(0, str(Path.cwd() if kind in ("-m", "-c") else Path(kind).resolve().parent))
    if kind == "-m":
        sys.argv = rest
        if not hasattr(sys.modules.get(rest[0]), "__path__"):
            sys.modules.pop(rest[0], None)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif kind == "-c":
        sys.argv = [kind, *rest[1:]]
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        sys.argv = [kind, *rest]
        runpy.run_path(kind, run_name="__main__")


def _relay(command):
    """Stand in the process tree for a warm process, and pass signals on to it."""
    passed_on, early = (signal.SIGINT, signal.SIGTERM), []
    for number in passed_on:
        signal.signal(number, lambda number, _: early.append(number))
    with Popen(command) as process:
        for number in passed_on:
            signal.signal(number, lambda number, _: process.send_signal(number))
        for number in early:
            process.send_signal(number)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        sys.exit(_relay(sys.argv[2:]))
    _serve(socket.socket(fileno=int(sys.argv[2])))
