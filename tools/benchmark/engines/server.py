"""A `staffa serve` process on free loopback ports."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

from mysql.connector.connection_cext import CMySQLConnection

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 30


class Server:
    def __init__(self, binary: Path, data: Path, log: Path, resources: ExitStack) -> None:
        """Returns once the server takes requests. It stops when `resources` closes."""
        with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
            self.mysql_port, self.http_port = first.getsockname()[1], second.getsockname()[1]
        self.url = f"http://{HOST}:{self.http_port}"
        ports = ["--mysql-port", str(self.mysql_port), "--http-port", str(self.http_port)]
        with log.open("a") as output:
            self.process = subprocess.Popen([binary, "serve", "--data-dir", data, *ports], stdout=output, stderr=output)
        resources.callback(self.stop)
        deadline = time.monotonic() + START_SECONDS
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"staffa did not start. Its log ends: {log.read_text()[-500:]}")
            time.sleep(0.002)

    def connect(self) -> CMySQLConnection:
        return CMySQLConnection(host=HOST, port=self.mysql_port, user="root", ssl_disabled=True, autocommit=True)

    def is_healthy(self) -> bool:
        connection = HTTPConnection(HOST, self.http_port, timeout=START_SECONDS)
        try:
            connection.request("GET", "/api/health")
            return connection.getresponse().status == 200
        except ConnectionError:
            return False
        finally:
            connection.close()

    def peak_bytes(self) -> int:
        """The most memory that has been resident since the server started."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def idle_bytes(binary: Path) -> int:
    """The resident memory of an empty server, a second after it starts."""
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        server = Server(binary, folder / "data", folder / "log", resources)
        time.sleep(1)
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)]))
