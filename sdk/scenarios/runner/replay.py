"""A recorded match, played to one client through a forced disconnect."""

import json
import os
from pathlib import Path

from patterns import Failure, Json, eventually, show
from puppet import Puppet
from relay import Relay
from server import Server

EVENTS_IN_A_POST = 25


async def replay(puppet: Puppet, server: Server, relay: Relay) -> None:
    if "TIDINGS_TEST_DATA" not in os.environ:
        raise Failure("TIDINGS_TEST_DATA is not set")
    folder = Path(os.environ["TIDINGS_TEST_DATA"])
    events = [json.loads(line) for line in (folder / "match.jsonl").read_bytes().splitlines()]
    expected = json.loads((folder / "match.expected.json").read_bytes())
    topics = sorted({event["topic"] for event in events})
    third = len(events) // 3

    async def post(part: list[Json]) -> None:
        for at in range(0, len(part), EVENTS_IN_A_POST):
            await server.call("POST /v1/events", {"events": part[at : at + EVENTS_IN_A_POST]})

    async def compare() -> None:
        for topic in topics:
            copy = await puppet.call("topic", {"topic": topic})
            if not (copy and copy["fresh"] and copy["cells"] == expected.get(topic, {})):
                raise Failure(f"{topic} is {show(copy)}")

    for topic in topics:
        await puppet.call("subscribe", {"topic": topic})
    await puppet.await_event({"event": "connected"}, {})
    await post(events[:third])
    relay.set_mode("cut")
    await puppet.await_event({"event": "disconnected"}, {})
    await post(events[third : 2 * third])
    relay.set_mode("heal")
    await puppet.await_event({"event": "connected"}, {})
    await post(events[2 * third :])
    await eventually(compare)
