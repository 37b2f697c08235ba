"""A private network of machines, each a network namespace with one link to a bridge.

This process first moves into a fresh namespace of its own, so the real machine's network is never changed or reached.
"""

import ctypes
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

from local_cluster import wait_until

CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000
SUBNET = "192.0.2"
"""Reserved for examples, so no real host has such an address."""
BRIDGE = "switch"


def ip(arguments: str, prefix: tuple[str, ...] = ()) -> None:
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


def enter_private_network() -> None:
    """Must come before any thread starts."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), f"unshare: {os.strerror(ctypes.get_errno())}")
    for file, text in [("uid_map", f"0 {user} 1"), ("setgroups", "deny"), ("gid_map", f"0 {group} 1")]:
        Path("/proc/self", file).write_text(text)
    ip("link set lo up")
    ip(f"link add {BRIDGE} up type bridge")
    ip(f"address add {SUBNET}.254/24 dev {BRIDGE}")


class Machine:
    def __init__(self, number: int, resources: ExitStack) -> None:
        """It lasts until `resources` closes the input of the process that holds its namespace."""
        holder = resources.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        namespace = Path(f"/proc/{holder.pid}/ns/net")
        wait_until("a namespace", lambda: not namespace.samefile("/proc/self/ns/net"), seconds=10, step=0.01)
        self.prefix = ("nsenter", f"--net={namespace}")
        self.link = f"link{number}"
        ip(f"link add {self.link} up master {BRIDGE} type veth peer name eth0 netns {holder.pid}")
        ip("link set lo up", self.prefix)
        ip("link set eth0 up", self.prefix)
        self.renumber(number)

    def renumber(self, number: int) -> None:
        self.host = f"{SUBNET}.{number}"
        ip("-4 address flush dev eth0", self.prefix)
        ip(f"address add {self.host}/24 dev eth0", self.prefix)

    def unplug(self) -> None:
        """Its packets are dropped, and neither side is told."""
        ip(f"link set {self.link} nomaster")

    def plug_in(self) -> None:
        ip(f"link set {self.link} master {BRIDGE}")
