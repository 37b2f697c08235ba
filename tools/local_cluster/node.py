"""One `staffa serve`, `fe` or `be` process, which can be killed, paused and started again."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from local_cluster import expect, wait_until
from local_cluster.client import Client

LOOPBACK = "127.0.0.1"
STOP_SECONDS = 30
# Below the range that outgoing connections draw from, so that none takes the port of a node that is down.
PORTS = range(10_000, 30_000)
given_ports: set[int] = set()

Role = Literal["serve", "fe", "be"]


def free_port() -> int:
    for port in random.sample(PORTS, 100):
        if port not in given_ports:
            with suppress(OSError), socket.create_server((LOOPBACK, port)):
                given_ports.add(port)
                return port
    raise OSError(f"found no free port from {PORTS.start} to {PORTS.stop}")


def processor_seconds(stat: Path) -> float:
    """The user and system time in a process's `stat` file."""
    user, system = stat.read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Ports:
    mysql: int = field(default_factory=free_port)
    http: int = field(default_factory=free_port)
    rpc: int = field(default_factory=free_port)


@dataclass(eq=False)
class Node:
    """Within `with`, it takes requests. Its log lies next to its data folder."""

    binary: Path
    role: Role
    data: Path
    ports: Ports = field(default_factory=Ports)
    zone: str | None = None
    join: Sequence["Node"] = ()
    flags: Sequence[str] = ()
    prefix: Sequence[str] = ()
    """A command that becomes the node, such as `taskset`."""
    host: str = LOOPBACK
    password: str = ""
    proxy_port: int | None = None
    """Other nodes call this port in place of the node's own."""
    process: subprocess.Popen[bytes] | None = None

    def __str__(self) -> str:
        return self.data.name

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> Path:
        return self.data.with_suffix(".log")

    @property
    def address(self) -> str:
        """Where other nodes call it."""
        return f"{self.host}:{self.proxy_port or self.ports.rpc}"

    @property
    def client(self) -> Client:
        return Client(self.host, self.ports.http, self.password)

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def arguments(self) -> list[str]:
        arguments = [self.role, "--data-dir", str(self.data), "--http-port", str(self.ports.http)]
        if self.role != "be":
            arguments += ["--mysql-port", str(self.ports.mysql)]
        if self.role != "serve":
            arguments += ["--rpc-port", str(self.ports.rpc)]
        if self.zone:
            arguments += ["--zone", self.zone]
        if self.proxy_port:
            arguments += ["--advertise", self.address]
        for frontend in self.join:
            arguments += ["--join", frontend.address]
        return [*arguments, *self.flags]

    def start(self) -> None:
        self.spawn()
        self.wait_until_ready()

    def spawn(self) -> None:
        with self.log.open("a") as output:
            command = [*self.prefix, str(self.binary), *self.arguments()]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def wait_until_ready(self) -> None:
        wait_until(f"{self} to start", lambda: not self.is_running or self.client.is_healthy(), step=0.002)
        self.expect_alive()

    def expect_alive(self) -> None:
        """Fails if the process ended by itself."""
        if self.process and (status := self.process.poll()) is not None:
            expect(False, f"{self} exited with status {status}. Its log ends: {self.log.read_text()[-800:]}")

    def pause(self) -> None:
        self.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.send(signal.SIGCONT)

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def stop(self) -> None:
        if self.process:
            self.resume()
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
            self.kill()

    def stored_files(self) -> set[Path]:
        """Segments and delete marks, whose names are the same on every replica."""
        return set(self.data.glob("storage/files/*-*"))

    def memory_bytes(self, measure: Literal["VmRSS", "VmHWM"]) -> int:
        """Resident now, or at the peak."""
        return 1024 * int(self.kernel_file("status").read_text().partition(f"{measure}:")[2].split()[0])

    def processor_seconds(self) -> float:
        return processor_seconds(self.kernel_file("stat"))

    def kernel_file(self, name: str) -> Path:
        if (process := self.process) is None:
            raise ProcessLookupError(f"{self} is not running")
        return Path(f"/proc/{process.pid}/{name}")
