"""A loopback proxy before each node's rpc port, which can cut the link between any two nodes.

A cut holds bytes back and closes nothing, as a network that drops packets does. They arrive late when it heals.
The kernel's table of sockets tells which node is calling, so the proxy need not understand the protocol.
"""

import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from local_cluster.node import LOOPBACK, Node, free_port

CHUNK_BYTES = 1 << 18


class Proxy:
    def __init__(self) -> None:
        self.listeners: dict[Node, socket.socket] = {}
        self.cuts: set[tuple[Node, Node]] = set()
        self.healed = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        for listener in self.listeners.values():
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def stand_before(self, node: Node) -> None:
        node.proxy_port = free_port()
        self.listeners[node] = socket.create_server((LOOPBACK, node.proxy_port))
        threading.Thread(target=self.accept, args=[node], daemon=True).start()

    def cut(self, side: Iterable[Node], others: Iterable[Node] | None = None) -> None:
        """Cuts both directions between `side` and `others`, which are by default all the rest."""
        near = set(side)
        far = set(self.listeners if others is None else others) - near
        with self.healed:
            self.cuts |= {link for one in near for other in far for link in [(one, other), (other, one)]}

    def heal(self) -> None:
        with self.healed:
            self.cuts.clear()
            self.healed.notify_all()

    def accept(self, callee: Node) -> None:
        with suppress(OSError):
            while True:
                incoming, _ = self.listeners[callee].accept()
                threading.Thread(target=self.relay, args=[incoming, callee], daemon=True).start()

    def relay(self, incoming: socket.socket, callee: Node) -> None:
        with suppress(OSError), incoming:
            if (caller := self.caller_of(incoming)) is None:
                return
            self.wait_for_link(caller, callee)
            with socket.create_connection((LOOPBACK, callee.ports.rpc)) as outgoing:
                replies = threading.Thread(target=self.pump, args=[outgoing, incoming, callee, caller], daemon=True)
                replies.start()
                self.pump(incoming, outgoing, caller, callee)
                replies.join()

    def pump(self, source: socket.socket, sink: socket.socket, sender: Node, receiver: Node) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                self.wait_for_link(sender, receiver)
                sink.sendall(chunk)
        self.wait_for_link(sender, receiver)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def wait_for_link(self, sender: Node, receiver: Node) -> None:
        with self.healed:
            self.healed.wait_for(lambda: (sender, receiver) not in self.cuts)

    def caller_of(self, incoming: socket.socket) -> Node | None:
        """None if the caller has already closed its end, or is no node of ours."""
        ends = [f"{port:04X}" for _, port in (incoming.getpeername(), incoming.getsockname())]
        table = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
        names = {f"socket:[{row[9]}]" for row in table if [row[1][-4:], row[2][-4:]] == ends}
        return next((node for node in list(self.listeners) if names & open_files(node)), None)


def open_files(node: Node) -> set[str]:
    names = set()
    # The node may end, and its files may close, at any moment.
    with suppress(OSError):
        for descriptor in node.kernel_file("fd").iterdir():
            with suppress(OSError):
                names.add(str(descriptor.readlink()))
    return names
