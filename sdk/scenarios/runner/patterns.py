"""Comparing JSON with the patterns of a scenario."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

Json = Any
Names = dict[str, str]

# Seconds that any one wait may take, generous enough for a loaded machine.
PATIENCE = 40

NAME = re.compile(r"<(\w+)>")


class Failure(Exception):
    """The SDK or the server did not do what the scenario says."""


def fill(value: Json, names: Names) -> Json:
    """Replaces each `<name>` that has a value."""
    if isinstance(value, str):
        return NAME.sub(lambda found: names.get(found[1], found[0]), value)
    if isinstance(value, list):
        return [fill(item, names) for item in value]
    if isinstance(value, dict):
        return {fill(key, names): fill(item, names) for key, item in value.items()}
    return value


def matches(pattern: Json, value: Json, names: Names) -> bool:
    """Only a whole match adds to `names`."""
    found = _match(pattern, value, names)
    names.update(found or {})
    return found is not None


def require(pattern: Json, value: Json, names: Names) -> None:
    if not matches(pattern, value, names):
        raise Failure(f"expected {show(pattern)}, got {show(value)}")


async def eventually(check: Callable[[], Awaitable[None]]) -> None:
    """Repeats `check` until it raises no failure."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return await check()
        except Failure:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.03)


def show(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)[:1500]


def _match(pattern: Json, value: Json, names: Names) -> Names | None:
    if isinstance(pattern, dict) and pattern and isinstance(value, dict):
        return _match_items(list(pattern.values()), [value.get(key) for key in pattern], names)
    if isinstance(pattern, list) and isinstance(value, list):
        return _match_items(pattern, value, names)
    if isinstance(pattern, str) and isinstance(value, str) and (name := NAME.fullmatch(pattern)):
        return names | {name[1]: value} if names.get(name[1], value) == value else None
    return names if type(pattern) is type(value) and pattern == value else None


def _match_items(patterns: list[Json], values: list[Json], names: Names) -> Names | None:
    if not patterns:
        return None if values else names
    if patterns[0] == "...":
        tries = (_match_items(patterns[1:], values[at:], names) for at in range(len(values) + 1))
        return next((found for found in tries if found is not None), None)
    found = _match(patterns[0], values[0], names) if values else None
    return None if found is None else _match_items(patterns[1:], values[1:], found)
