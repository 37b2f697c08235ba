"""SQL and Stream Load over a node's HTTP port."""

import json
from base64 import b64encode
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from http.client import HTTPConnection, HTTPException
from typing import Any

from local_cluster import CheckFailed

NOT_SENT = "NotSent"
NO_REPLY = "NoReply"


class RequestFailed(CheckFailed):
    def __init__(self, kind: str, message: str) -> None:
        """`kind` is the server's, or `NOT_SENT` or `NO_REPLY`."""
        super().__init__(f"{kind}: {message}")
        self.kind, self.message = kind, message


@dataclass(frozen=True)
class Client:
    host: str
    port: int
    password: str = ""
    timeout: float = 60

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def login(self) -> dict[str, str]:
        return {"Authorization": f"Basic {b64encode(f'root:{self.password}'.encode()).decode()}"}

    def is_healthy(self) -> bool:
        try:
            return self.exchange("GET", "/api/health", b"", {})[0] == 200
        except RequestFailed:
            return False

    def sql(self, statement: str) -> list[dict[str, Any]]:
        """Each row by its column names."""
        reply = self.request("POST", "/api/sql", json.dumps({"query": statement}).encode(), {})
        names = [column["name"] for column in reply.get("columns", [])]
        return [dict(zip(names, row, strict=True)) for row in reply.get("rows", [])]

    def stream_load(self, table: str, label: str, body: bytes | Iterable[bytes]) -> dict[str, Any]:
        """Sends tab-separated rows to `DATABASE.TABLE`. The reply's `Status` holds the outcome."""
        return self.request("PUT", f"/api/{table.replace('.', '/')}/_stream_load", body, {"label": label})

    def request(self, method: str, path: str, body: bytes | Iterable[bytes], headers: dict[str, str]) -> dict[str, Any]:
        status, text = self.exchange(method, path, body, self.login | headers)
        reply: dict[str, Any] = json.loads(text, parse_float=Decimal)
        if status != 200:
            raise RequestFailed(reply.get("kind", f"HTTP {status}"), reply.get("error", text.decode()))
        return reply

    def exchange(
        self, method: str, path: str, body: bytes | Iterable[bytes], headers: dict[str, str]
    ) -> tuple[int, bytes]:
        with closing(HTTPConnection(self.host, self.port, timeout=self.timeout)) as connection:
            kind = NOT_SENT
            try:
                connection.connect()
                kind = NO_REPLY
                connection.request(method, path, body, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
            except (OSError, HTTPException) as error:
                raise RequestFailed(kind, f"{self.url}: {error!r}") from error
