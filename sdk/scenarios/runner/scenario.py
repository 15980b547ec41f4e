"""The steps of one scenario file."""

import asyncio
import json
import math
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from patterns import Failure, Json, Names, eventually, fill, matches, require, show
from puppet import Puppet
from relay import Relay
from replay import replay
from server import Server
from studio import Studio


async def run_scenario(path: Path, binary: Path, command: list[str]) -> None:
    scenario = json.loads(path.read_bytes())
    for _ in range(scenario.get("tries", 1) - 1):
        try:
            return await _run_once(scenario, binary, command)
        except Failure as failure:
            print(f"again   {path.stem}: {failure}", flush=True)
    await _run_once(scenario, binary, command)


async def _run_once(scenario: Json, binary: Path, command: list[str]) -> None:
    async with AsyncExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        studio = Studio()
        await studio.start()
        cleanup.callback(studio.stop)
        config = [f'calls.url = "{studio.url}"', *scenario.get("config", [])]
        server = Server(binary, folder, config)
        stage = Stage(server, studio, command, cleanup)
        place = "at the start"
        try:
            await stage.open()
            for number, step in enumerate(scenario["steps"], 1):
                place = f"step {number}, {show(step)}"
                for count in range(1, step.get("times", 1) + 1):
                    await stage.take(fill(step, stage.names | {"n": f"{count:03}"}))
            for name, puppet in stage.puppets.items():
                place = f"at the end, for {name}"
                await eventually(puppet.check_events_add_up)
        except Failure as failure:
            raise Failure(f"{place}\n  {failure}\nThe server's log:\n{server.log()}") from None


class Stage:
    def __init__(
        self, server: Server, studio: Studio, command: list[str], cleanup: AsyncExitStack
    ) -> None:
        self.names: Names = {}
        self.puppets: dict[str, Puppet] = {}
        self._server, self._command, self._cleanup = server, command, cleanup
        self._studio = studio
        self._relay = Relay(server)
        self._expiries: dict[str, list[int]] = {}
        self._running: dict[str, tuple[Puppet, asyncio.Future[Json]]] = {}

    async def open(self) -> None:
        self._cleanup.push_async_callback(self._server.kill)
        await self._server.start()
        self.names["direct"] = f"ws://127.0.0.1:{self._server.client_port}"
        await self._relay.start()
        self._cleanup.push_async_callback(self._relay.stop)

    async def take(self, step: Json) -> None:
        match next(iter(step.items())):
            case "start", name:
                await self._start(name, step)
            case "api", request:
                await self._expect(step, lambda: self._call_backend(request, step.get("body")))
            case "studio", "calls":
                await self._expect(step, self._list_calls)
            case "await", name:
                puppet, sent = self._running.pop(name)
                await self._expect(step, lambda: puppet.reply_to(sent))
            case "relay", mode:
                self._relay.set_mode(mode)
            case "carried", most:
                carried, self._relay.bytes_carried = self._relay.bytes_carried, 0
                if most is not None and carried > most:
                    raise Failure(f"the relay carried {carried} bytes")
            case "server", "kill":
                await self._server.kill()
            case "server", "start":
                await self._server.start()
            case "sleep", name:
                self.puppets[name].set_suspended(True)
                while (left := max(self._expiries[name]) - time.time()) > 0:
                    await asyncio.sleep(left + 0.2)
                self.puppets[name].set_suspended(False)
            case "outlive", name:
                await asyncio.sleep(self._expiries[name][0] - time.time() + 0.2)
            case "replay", name:
                await replay(self.puppets[name], self._server, self._relay)
            case name, call:
                await self._drive(self.puppets[name], call, step)

    async def _start(self, name: str, step: Json) -> None:
        lives, expiries = step.get("lives", [3600]), self._expiries.setdefault(name, [])

        def make_token() -> str:
            now = time.time()
            expiries.append(math.ceil(now) + lives[min(len(expiries), len(lives) - 1)])
            claims = {"sub": name, "game": "rocket", "iat": int(now), "exp": expiries[-1]}
            return self._server.token(claims | step.get("claims", {}))

        puppet = self.puppets[name] = Puppet(make_token)
        await puppet.start(self._command)
        self._cleanup.push_async_callback(puppet.stop)
        fixed = {"token": make_token()} if step.get("fixed") else {}
        await puppet.call("connect", {"url": self._relay.url} | fixed | step.get("args", {}))

    async def _drive(self, puppet: Puppet, call: str, step: Json) -> None:
        args = step.get("args", {})
        if call == "event" and "never" in step:
            # A reply comes after the events from before its call.
            await puppet.call("friends", {})
            if seen := [event for event in puppet.events if matches(step["never"], event, {})]:
                raise Failure(f"got {show(seen)}")
        elif call == "event":
            await puppet.await_event(step["is"], self.names)
        elif "later" in step:
            self._running[step["later"]] = puppet, puppet.send(call, args)
        else:
            await self._expect(step, lambda: puppet.reply_to(puppet.send(call, args)))

    async def _call_backend(self, request: str, body: Json) -> Json:
        return {"ok": await self._server.call(request, body)}

    async def _list_calls(self) -> Json:
        return {"ok": self._studio.calls}

    async def _expect(self, step: Json, get_reply: Callable[[], Awaitable[Json]]) -> None:
        pattern = {"error": step.get("error")}
        if "ok" in step or "until" in step:
            pattern["ok"] = step.get("ok", step.get("until"))

        async def check() -> None:
            require(pattern, await get_reply(), self.names)

        await (eventually(check) if "until" in step else check())
