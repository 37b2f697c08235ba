"""One Kafka broker in KRaft mode, with a loopback listener for each way to connect."""

import os
import shutil
import socket
import subprocess
import uuid
from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Self

from ingest_test.trial import WORK
from local_cluster import wait_until
from local_cluster.node import LOOPBACK, free_port

VERSION = "4.4.0"
HOME = WORK / f"kafka-{VERSION}"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>staffa</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""
JAVA = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{HOME}/libs/*"]
JAVA += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"]

PROTOCOLS = {
    "plain": "PLAINTEXT",
    "tls": "SSL",
    "mutual": "SSL",
    "sasl": "SASL_PLAINTEXT",
    "sasltls": "SASL_SSL",
    "controller": "PLAINTEXT",
}
SCRAMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
USER, PASSWORD, KEY_PASSWORD = "loader", "quince-7-marmalade", "damson-4-cheese"


def install() -> None:
    if (HOME / "libs").exists():
        return
    print(f"Installing Kafka into {HOME}", flush=True)
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    (HOME / "pom.xml").write_text(POM)
    command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
    subprocess.run(command, cwd=HOME, check=True, env={"MAVEN_OPTS": "-XX:TieredStopAtLevel=1", **os.environ})
    (HOME / "partial").rename(HOME / "libs")


def make_certificates(folder: Path) -> None:
    """`authority` signs `broker` and `client`, and `stranger` signs nothing."""

    def make(name: str, *flags: str) -> None:
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "authority.crt", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    make("authority", "-noenc")
    make("stranger", "-noenc")
    make("broker", "-noenc", *signed, "-addext", f"subjectAltName=IP:{LOOPBACK},DNS:localhost")
    make("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "broker.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.crt").read_text())


class Broker:
    """Within `with`, it takes requests. It can be killed, and started again on the same data and ports."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.log, self.config = folder, folder / "broker.log", folder / "server.properties"
        self.ports = {listener: free_port() for listener in PROTOCOLS}
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        install()
        self.folder.mkdir(parents=True)
        make_certificates(self.folder)
        self.config.write_text("".join(f"{name}={value}\n" for name, value in self.settings().items()))
        cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = [*JAVA, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", f"--config={self.config}"]
        command += [f"--add-scram={scram}=[name={USER},password={PASSWORD}]" for scram in SCRAMS]
        with self.log.open("a") as output:
            subprocess.run(command, check=True, stdout=output, stderr=output)
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def address(self, listener: str = "plain") -> str:
        return f"{LOOPBACK}:{self.ports[listener]}"

    def pem(self, name: str) -> str:
        return (self.folder / name).read_text()

    def settings(self) -> dict[str, object]:
        settings: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": f"1@{self.address('controller')}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listeners": ",".join(f"{name.upper()}://{self.address(name)}" for name in PROTOCOLS),
            "listener.security.protocol.map": ",".join(f"{name.upper()}:{own}" for name, own in PROTOCOLS.items()),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "authority.crt",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAMS]),
            "auto.create.topics.enable": "false",
            # So that a kill takes back no message that a consumer has seen.
            "log.flush.interval.messages": 1,
            # A restarted broker may register only once its old session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "num.network.threads": 1,
            "num.io.threads": 4,
        }
        modules = "org.apache.kafka.common.security"
        logins = {"plain": f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'}
        logins |= {scram.lower(): f"{modules}.scram.ScramLoginModule required;" for scram in SCRAMS}
        for listener in ["sasl", "sasltls"]:
            settings |= {f"listener.name.{listener}.{kind}.sasl.jaas.config": own for kind, own in logins.items()}
        return settings

    def start(self) -> None:
        with self.log.open("a") as output:
            command = [*JAVA, "kafka.Kafka", str(self.config)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        wait_until("the broker to start", self.is_listening, seconds=240)

    def is_listening(self) -> bool:
        assert self.process and self.process.poll() is None, f"the broker exited: {self.log.read_text()[-1500:]}"
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.ports["plain"])) == 0

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
