"""Runs the scenario files against each SDK's puppet."""

import argparse
import asyncio
import os
import shlex
import sys
from pathlib import Path

from patterns import Failure
from scenario import run_scenario

FOLDER = Path(__file__).resolve().parent.parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="runner", description=__doc__)
    parser.add_argument("--server", required=True, type=Path, help="the tidings binary")
    parser.add_argument("--puppet", required=True, action="append", metavar="NAME=COMMAND")
    parser.add_argument("--jobs", type=int, default=4, help="scenarios to run at once")
    parser.add_argument("scenarios", nargs="*", help="names of files; all by default")
    arguments = parser.parse_args()
    known = sorted(path.stem for path in FOLDER.glob("*.json"))
    if unknown := set(arguments.scenarios) - set(known):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if any("=" not in puppet for puppet in arguments.puppet):
        parser.error("--puppet must look like NAME=COMMAND")
    if not arguments.scenarios:
        arguments.scenarios = known
        if "TIDINGS_TEST_DATA" not in os.environ:
            known.remove("real-match")
            print("real-match is left out, since TIDINGS_TEST_DATA is not set")
    return arguments


async def main(arguments: argparse.Namespace) -> int:
    slots = asyncio.Semaphore(arguments.jobs)

    async def passes(puppet: str, scenario: str) -> bool:
        sdk, command = puppet.split("=", 1)
        path = FOLDER / f"{scenario}.json"
        async with slots:
            try:
                await run_scenario(path, arguments.server, shlex.split(command))
            except Failure as failure:
                print(f"FAILED  {sdk} {scenario}: {failure}", flush=True)
                return False
        print(f"ok      {sdk} {scenario}", flush=True)
        return True

    runs = [passes(puppet, name) for name in arguments.scenarios for puppet in arguments.puppet]
    results = await asyncio.gather(*runs)
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_arguments())))
