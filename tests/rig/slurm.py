"""A real Slurm with accounting, and two nodes on this machine.

srun, slurmdbd and torchrun listen on every interface, so all of it lives in a network namespace
that has loopback alone. Each node has its own host name, and its own disk at $SLURM_TMPDIR.
"""

import ctypes
import os
import shlex
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from rig.programs import need, unavailable
from rig.servers import running, until

NODES = {"node1": "127.0.0.11", "node2": "127.0.0.12"}
_CLIENTS = ("sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_SETTINGS = """\
ClusterName=rig
SlurmctldHost=localhost
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog={folder}/prolog
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2048
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=100000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
EnforcePartLimits=ALL
MailProg={folder}/mail
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=16000 Gres=gpu:toy:2
NodeName=node1 NodeAddr=127.0.0.11 Port=7001
NodeName=node2 NodeAddr=127.0.0.12 Port=7002
PartitionName=one Nodes=node1 Default=YES
PartitionName=both Nodes=ALL
PartitionName=urgent Nodes=ALL PriorityTier=9
PartitionName=closed Nodes=ALL State=DOWN
"""
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.sock
AccountingStorageTRES=gres/gpu
"""
_DATABASE = """\
DbdHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
PidFile={folder}/dbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""


class Slurm:
    def __init__(self, folder, holder):
        self.folder = folder
        self.network = Path(f"/proc/{holder.pid}/ns/net")
        self.inside = [need("nsenter"), f"--net={self.network}"]
        self.variables = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }
        # To a client with these settings, the cluster keeps no accounts.
        self.without_accounts = str(folder / "bare.conf")

    def __call__(self, *command, check=True):
        done = subprocess.run(
            list(map(str, command)), env=os.environ | self.variables, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self):
        return self("squeue", "--noheader", "--format=%j %T").splitlines()

    def jobs(self, run, *fields):
        """What Slurm itself says of the newest job by each name."""
        wanted = ",".join(f"{field}:|" for field in ("Name", *fields))
        rows = self("squeue", "--noheader", "--states=all", "--sort=i", f"--Format={wanted}")
        cells = (row.split("|")[:-1] for row in rows.splitlines() if row.startswith(f"{run}."))
        return {name.removeprefix(f"{run}."): tuple(rest) for name, *rest in cells}

    def job(self, run, step, state=None):
        """Its id, once it is in this state."""

        def found():
            id, now = self.jobs(run, "JobID", "State").get(step, (None, None))
            return state in (None, now) and id

        return until(found, what=f"{step} being {state}")

    def disk(self, node):
        return self.folder / f"disk-{node}"

    def mails(self):
        return (self.folder / "mails").read_text().splitlines()

    @contextmanager
    def reaching(self, port):
        """The nodes find this port of the machine's loopback on their own."""

        def listen_inside():
            with self.network.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0  # this thread alone
            return socket.create_server(("127.0.0.1", port))

        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(listen_inside).result()
        with listener:
            threading.Thread(target=_relay, args=[listener, port], daemon=True).start()
            yield
            listener.shutdown(socket.SHUT_RDWR)

    def empty(self):
        self("scancel", "--user=root")
        until(lambda: not self.queue(), what="an empty queue")


@contextmanager
def slurm():
    programs = {name: need(name) for name in ("munged", "mariadbd", "slurmdbd", "slurmctld", "ip")}
    if subprocess.run([need("unshare"), "--net", "true"], capture_output=True).returncode:
        unavailable("Slurm runs in a network namespace, which needs root")
    # Not under pytest's folder: munge wants all above its socket to be open to everyone.
    with TemporaryDirectory(prefix="slurm-") as name, ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        network = (
            "ip link set lo up && ip address add 127.0.0.2/8 dev lo && touch up && exec sleep inf"
        )
        holder = stack.enter_context(
            running(["unshare", "--net", "sh", "-c", network], folder, (folder / "up").exists)
        )
        cluster = Slurm(folder, holder)
        stack.callback(_end_all_in, cluster.network.readlink())
        _configure(cluster)

        def start(name, *command, ready=lambda: True):
            (folder / name).mkdir(exist_ok=True)
            inside = [*cluster.inside, *command]
            stack.enter_context(running(inside, folder / name, ready, cluster.variables))

        def listens(port):
            return lambda: f":{port:04X} " in Path(f"/proc/{holder.pid}/net/tcp").read_text()

        cluster(need("mungekey"), "--create", f"--keyfile={folder}/munge.key")
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        munge = folder / "munge.sock"
        start("munge", programs["munged"], "-F", f"--socket={munge}", *files, ready=munge.exists)
        database = ["--no-defaults", "--user=root", f"--datadir={folder}/db", f"--tmpdir={folder}"]
        cluster(need("mariadb-install-db"), *database, "--skip-test-db")
        database += [f"--socket={folder}/db.sock", "--skip-grant-tables"]
        start("mariadb", programs["mariadbd"], *database, ready=listens(3306))
        start("dbd", programs["slurmdbd"], "-D", ready=listens(6819))
        start("state", programs["slurmctld"], "-D", ready=listens(6817))
        for node in NODES:
            start(f"spool-{node}", "unshare", "--uts", "--mount", "sh", "-c", _boot(cluster, node))
        until(lambda: set(cluster("sinfo", "-ho", "%t").split()) == {"idle"}, what="idle nodes")
        yield cluster


def _configure(cluster):
    folder = cluster.folder
    hosts = {"localhost": "127.0.0.1", **NODES}
    texts = {
        "bare.conf": _SETTINGS,
        "slurm.conf": _SETTINGS + _ACCOUNTING,
        "slurmdbd.conf": _DATABASE,
        "gres.conf": "Name=gpu Type=toy File=/dev/null\nName=gpu Type=toy File=/dev/zero\n",
        "hosts": "".join(f"{address} {name}\n" for name, address in hosts.items()),
        "mails": "",
        "mail": '#!/bin/sh\necho "$*" >> {folder}/mails\n',
        "prolog": "#!/bin/sh\necho export SLURM_TMPDIR={folder}/disk\n",
    }
    for client in _CLIENTS:
        texts[f"bin/{client}"] = (
            f'#!/bin/bash\nexec {shlex.join(cluster.inside)} {need(client)} "$@"\n'
        )
    for place in (folder / "bin", folder / "disk", *map(cluster.disk, NODES)):
        place.mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text.format(folder=folder))
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o600)


def _boot(cluster, node):
    return (
        f"hostname {node} && mount --bind {cluster.folder}/hosts /etc/hosts && "
        f"mount --bind {cluster.disk(node)} {cluster.folder}/disk && "
        f"exec {need('slurmd')} -D -N {node}"
    )


def _relay(listener, port):
    def copy(source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for pair in (ends, ends[::-1]):
                threading.Thread(target=copy, args=pair, daemon=True).start()


def _end_all_in(namespace):
    """A slurmstepd may outlive its slurmd."""
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if Path(f"/proc/{process.pid}/ns/net").readlink() == namespace:
                process.kill()
