"""One SDK client in a process of its own, and all that it has reported."""

import asyncio
import itertools
import json
import signal
from collections.abc import Callable
from contextlib import suppress

from patterns import PATIENCE, Failure, Json, Names, eventually, matches, require, show

State = dict[str, dict[str, str]]


class Puppet:
    def __init__(self, make_token: Callable[[], str]) -> None:
        self.events: list[Json] = []
        self._make_token = make_token
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Json]] = {}
        # For each topic, and under None for the connection: where the next search begins.
        self._marks: dict[str | None, int] = {}

    async def start(self, command: list[str]) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, limit=1 << 26
        )
        self._reader = asyncio.create_task(self._read())

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        await self._reader

    def set_suspended(self, suspended: bool) -> None:
        self._process.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)

    def send(self, call: str, args: Json) -> asyncio.Future[Json]:
        """The future gives the whole reply."""
        number, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._replies[number] = reply
        if call == "unsubscribe":
            self.events.append({"event": "unsubscribed", "topic": args["topic"]})
        elif call == "close":
            self.events.append({"event": "closed"})
        assert self._process.stdin
        line = json.dumps({"id": number, "call": call, "args": args}, ensure_ascii=False)
        self._process.stdin.write(line.encode() + b"\n")
        return reply

    async def reply_to(self, sent: asyncio.Future[Json]) -> Json:
        waits = (sent, self._reader)
        await asyncio.wait(waits, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if not sent.done():
            raise Failure("the puppet exited" if self._reader.done() else "no reply came")
        return sent.result()

    async def call(self, call: str, args: Json) -> Json:
        reply = await self.reply_to(self.send(call, args))
        require({"error": None}, reply, {})
        return reply.get("ok")

    async def await_event(self, pattern: Json, names: Names) -> None:
        topic = pattern.get("topic")

        async def search() -> None:
            mark = self._marks.get(topic, 0)
            for index, event in enumerate(self.events[mark:], mark):
                if matches(pattern, event, names):
                    self._marks[topic] = index + 1
                    return
            seen = [event for event in self.events[mark:] if event.get("topic") == topic]
            raise Failure(f"no such event among {show(seen)}")

        await eventually(search)

    async def check_events_add_up(self) -> None:
        for topic in self._sum_of_events():
            copy = await self.call("topic", {"topic": topic})
            held, told = copy and copy["cells"], self._sum_of_events().get(topic)
            if held != told:
                raise Failure(f"{topic} holds {show(held)}, but its events give {show(told)}")

    def _sum_of_events(self) -> dict[str, State]:
        states: dict[str, State] = {}
        for event in self.events:
            kind, topic = event["event"], event.get("topic")
            if kind == "loaded" and topic not in states:
                states[topic] = {key: dict(fields) for key, fields in event["cells"].items()}
            elif kind in ("loaded", "changed"):
                try:
                    _apply(event, states[topic])
                except KeyError:
                    raise Failure(f"this does not fit earlier events: {show(event)}") from None
            elif kind in ("ended", "unsubscribed"):
                states.pop(topic, None)
            elif kind in ("failed", "closed"):
                states.clear()
        return states

    async def _read(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            message = json.loads(line)
            if "event" not in message:
                self._replies.pop(message["id"]).set_result(message)
                continue
            self.events.append(message)
            if message["event"] == "needToken":
                self.send("token", {"token": self._make_token()})


def _apply(changes: Json, state: State) -> None:
    for cell in changes["removed"]:
        del state[cell["key"]][cell["field"]]
        if not state[cell["key"]]:
            del state[cell["key"]]
    for cell in changes["set"]:
        state.setdefault(cell["key"], {})[cell["field"]] = cell["value"]
    for key in changes["slidOut"]:
        del state[key]
