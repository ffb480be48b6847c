"""Stands in for a container engine: processes in their own namespaces, on a bridge with DNS.

The test itself must be in a user and network namespace of its own, with no way out.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster import eventually

TOOLS = Path(Path("../deploy/prefix").read_text())
GATEWAY = "10.77.0.1"


def run(*command, **options):
    result = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=200, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def image(stage):
    """A stage of the Dockerfile, as its instructions' arguments."""
    text = Path("deploy/Dockerfile").read_text().split(f" AS {stage}\n")[1].split("\nFROM ")[0]
    return dict(re.findall(r"^(ENV|USER|ENTRYPOINT|HEALTHCHECK) (.*)", text, re.M))


def health_check(stage):
    return json.loads(image(stage)["HEALTHCHECK"].split(" CMD ")[1])


def c_library(program):
    """bubblewrap's flags for a root that has only what `program` takes from the host."""
    files = re.findall(r"\s(/(?:usr/)?lib\S+) \(0x", run("ldd", program))
    # Before glibc 2.34, names are looked up through these.
    files += Path(next(file for file in files if "/libc.so" in file)).parent.glob(
        "libnss_[df]*.so.2"
    )
    return [part for file in files for part in ("--ro-bind", file, file)]


def python_files(folder):
    """bubblewrap's flags for what the serve image adds: Python, and the wheel's `moegate` command.

    The test's own Python stands in for them, with the package's sources.
    """
    shutil.copytree("python/moegate", folder / "moegate")
    (folder / "bin").mkdir()
    (folder / "bin/python3").symlink_to(sys.executable)
    (folder / "bin/moegate").write_text(
        f"#!{sys.executable}\n"
        "import os, runpy, sys\n"
        "if sys.argv[1] != 'serve':\n"
        "    os.execv('/opt/moegate/bin/moegate', sys.argv)\n"
        "sys.path[0] = '/usr/local'\n"
        "runpy.run_module('moegate', run_name='__main__')\n"
    )
    (folder / "bin/moegate").chmod(0o755)
    flags = [*c_library(sys.executable), "--ro-bind", folder, "/usr/local"]
    for path in (sys.prefix, sys.base_prefix, "/sys"):
        flags += ["--ro-bind", path, path]
    flags += ["--ro-bind", Path("deploy/serve_health.py").resolve(), "/serve_health.py"]
    return [*flags, "--setenv", "PATH", "/usr/local/bin"]


class Container:
    """It has an address and a root of its own, and runs commands as the image of `stage` would."""

    def __init__(self, network, number, environment, mounts, stage):
        self.address = f"10.77.0.{number}"
        self._network, self._log, self.process = network, network.folder / f"{number}.log", None
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        self._enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        eventually(lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "sleep\n")
        run(*f"ip link add v{number} type veth peer name eth0 netns {self._holder.pid}".split())
        run(*f"ip link set v{number} master bridge0 up".split())
        setup = f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up\n"
        run(*self._enter, "ip", "-batch", "-", input=setup)

        instructions = image(stage)
        user, group = instructions["USER"].split(":")
        self._enter += [
            "bwrap",
            "--die-with-parent",
            "--unshare-user",
            "--uid",
            user,
            "--gid",
            group,
        ]
        self._enter += [*network.root, "--ro-bind", "/proc", "/proc", "--dev", "/dev", "--clearenv"]
        if stage == "serve":
            self._enter += python_files(network.folder / f"{number}-python")
        for name, value in (
            dict(pair.split("=") for pair in instructions["ENV"].split()) | environment
        ).items():
            self._enter += ["--setenv", name, value]
        for target, (source, writable) in mounts.items():
            self._enter += ["--bind" if writable else "--ro-bind", source, target]
        self._enter += ["--remount-ro", "/"]

    def start(self, command):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, [*self._enter, *command])], stdout=log, stderr=log
            )
        return self

    def execute(self, command):
        return subprocess.run(
            [*map(str, [*self._enter, *command])], capture_output=True, text=True, timeout=200
        )

    def passes(self, probe):
        assert self.process.poll() is None, self.log()
        return self.execute(probe).returncode == 0

    def log(self):
        return self._log.read_text()

    def signal(self, number):
        pid = self.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), number)

    def stop(self):
        """Returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.process.wait(30)

    def remove(self):
        for process in filter(None, (self.process, self._holder)):
            process.kill()
            process.wait()


class Network(contextlib.ExitStack):
    def __init__(self, package, folder):
        super().__init__()
        self.folder, self._numbers, self._names = folder, itertools.count(2), {}
        # Without an address of its own, a bridge changes it as ports come and go.
        setup = "link set lo up\nlink add bridge0 address 02:00:00:00:00:01 type bridge\n"
        setup += f"address add {GATEWAY}/24 dev bridge0\n"
        run("ip", "-batch", "-", input=setup + "link set bridge0 up\n")
        (folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
        self.root = [*c_library(package / "bin/moegate"), "--ro-bind", package, "/opt/moegate"]
        self.root += ["--ro-bind", folder / "resolv.conf", "/etc/resolv.conf"]
        (folder / "Corefile").write_text(
            f". {{\nbind {GATEWAY}\nhosts {folder}/hosts {{\nttl 1\nreload 50ms\n}}\n}}\n"
        )
        self.name({})
        self.spawn("coredns", "-conf", folder / "Corefile")

    def spawn(self, *command):
        """A process beside the test, until the network goes."""
        with (self.folder / f"{command[0]}.log").open("w") as log:
            process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def container(self, environment, mounts, stage="cpu"):
        made = Container(self, next(self._numbers), environment, mounts, stage)
        self.callback(made.remove)
        return made

    def name(self, containers):
        """Sets the addresses of these names."""
        self._names |= containers
        lines = [f"{each.address} {name}\n" for name, all_ in self._names.items() for each in all_]
        (self.folder / "hosts.new").write_text("".join(lines))
        (self.folder / "hosts.new").replace(self.folder / "hosts")
        time.sleep(0.1)
