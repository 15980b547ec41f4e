"""A real server on ports of its own choice."""

import asyncio
import base64
import hmac
import http.client
import json
import os
import re
import secrets
from contextlib import closing, suppress
from pathlib import Path

from patterns import PATIENCE, Failure, Json, eventually


class Server:
    def __init__(self, binary: Path, folder: Path, config: list[str]) -> None:
        self.api_key = secrets.token_hex(16)
        self.client_port: int | None = None
        self.api_port = 0
        self._token_secret = secrets.token_hex(32)
        self._binary, self._folder = binary.resolve(), folder
        self._process: asyncio.subprocess.Process | None = None
        (folder / "config.toml").write_text("\n".join(config), encoding="utf-8")

    async def start(self) -> None:
        inherited = {name: text for name, text in os.environ.items() if "TIDINGS_" not in name}
        credentials = {"TIDINGS_API_KEY": self.api_key, "TIDINGS_TOKEN_SECRET": self._token_secret}
        with (self._folder / "log").open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(self._binary, "serve", "--config", "config.toml"),
                *("--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0"),
                cwd=self._folder,
                env=inherited | credentials,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        assert self._process.stdout
        async for line in self._process.stdout:
            if found := re.search(rb"clients +ws://127.0.0.1:(\d+)", line):
                self.client_port = int(found[1])
            elif found := re.search(rb"backends +http://127.0.0.1:(\d+)", line):
                self.api_port = int(found[1])
                return
        raise Failure("the server did not start")

    async def kill(self) -> None:
        # Another program may take the port, and the relay must not reach that.
        self.client_port = None
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    def log(self) -> str:
        return (self._folder / "log").read_text(encoding="utf-8")[-2000:]

    def token(self, claims: Json) -> str:
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        signed = b".".join(_base64(json.dumps(part).encode()) for part in parts)
        signature = hmac.digest(self._token_secret.encode(), signed, "sha256")
        return (signed + b"." + _base64(signature)).decode()

    async def call(self, request: str, body: Json = None) -> Json:
        """`request` is a method and a path. It is repeated while the server is unavailable."""
        status, reply = 0, None

        async def attempt() -> None:
            nonlocal status, reply
            status, reply = await asyncio.to_thread(self._send, request, body)
            if status == http.HTTPStatus.SERVICE_UNAVAILABLE:
                raise Failure(f"{request}: {reply}")

        await eventually(attempt)
        if status != http.HTTPStatus.OK:
            raise Failure(f"{request}: {reply}")
        return reply

    def _send(self, request: str, body: Json) -> tuple[int, Json]:
        method, path = request.split(" ", 1)
        text = None if body is None else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.api_port, PATIENCE)) as link:
            link.request(method, path, text, {"Authorization": f"Bearer {self.api_key}"})
            response = link.getresponse()
            return response.status, json.load(response)


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
