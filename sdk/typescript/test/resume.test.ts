// What the scenarios cannot see of `resume`, or make a real server answer.

import assert from "node:assert/strict";
import { test } from "node:test";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { Events } from "../src/core/events.js";
import { Backoff } from "../src/core/random.js";
import { Topics } from "../src/core/topics.js";
import type { Command } from "../src/core/wire.js";
import { Code, ServerFrameSchema } from "../src/protocol.js";

/** The manual's example, out of order, and an automatic topic that sorts before it. */
const ASKED_FOR = { "player:503": "CCCC", "player:41": "AAAA", "player:47": "BBBB" };
const AUTOMATIC = { a: "DDDD" };

/** The FNV-1a of each name. */
const DIGESTS = {
  AAAACCCC: 194420160451931437n,
  BBBBDDDD: 2333764251364912645n,
  AAAABBBBCCCCDDDD: 11430925496825869773n,
  AAAABBBBCCCCDDxx: 11442408796268634757n,
};

const subscribe = (topic: string, version?: string) => ({
  case: "subscribe",
  value: { topic, version },
});
const follow = (...topics: object[]) => ({ case: "follow", value: { topics } });

const THE_LONG_WAY = [
  subscribe("player:41", "AAAA"),
  subscribe("player:47", "BBBB"),
  subscribe("player:503", "CCCC"),
  follow({ topic: "a", version: "DDDD" }),
];

/** Loads the topics at these versions, and reconnects. Each connection's ids count from 1. */
function comeBack(askedFor: Record<string, string>, automatic: Record<string, string> = {}) {
  const topics = new Topics(new Events(), new Backoff({ firstBackoffMs: 1, longestBackoffMs: 1 }));
  let sent: Command[] = [];
  const give = (body: MessageInitShape<typeof ServerFrameSchema>["body"], id = 0) =>
    topics.receive(create(ServerFrameSchema, { id, body }));
  const reconnect = () => {
    topics.connectionLost();
    sent = [];
    topics.open((command) => sent.push(command), topics.canResume);
    return [...sent];
  };
  reconnect();
  const all = Object.entries({ ...automatic, ...askedFor });
  for (const [topic, version] of all) {
    if (topic in askedFor) {
      void topics.subscribe(topic);
      give({ case: "subscribed", value: {} }, sent.length);
    } else {
      give({ case: "following", value: { topic } });
    }
    give({ case: "snapshot", value: { topic, version } });
  }
  return {
    topics,
    give,
    reconnect,
    opening: reconnect(),
    answer: (left: number[], digest: bigint) =>
      give({ case: "resumed", value: { left, digest } }, 1),
    afterResume: () => sent.slice(1),
    fresh: () =>
      all.map(([name]) => name).filter((name) => topics.get(name)?.isShownStale === false),
  };
}

function resume(steps: number[], endings: Buffer, automatic: number) {
  const value = { steps, endings: Uint8Array.from(endings), checks: "AABBCCDD", automatic };
  return { case: "resume", value };
}

test("the manual's example is packed as it says, with automatic topics last", () => {
  const { opening } = comeBack(ASKED_FOR, AUTOMATIC);
  assert.deepEqual(opening, [resume([-9, 0, 8, -10, 7, -1, 0], Buffer.from("player:417503a"), 1)]);
});

test("names are packed as UTF-8, and may share part of a character", () => {
  const { opening } = comeBack({ è: "AAAA", é: "BBBB", "🏆": "CCCC", "🏇": "DDDD" });
  assert.deepEqual(opening, [
    resume([-2, 0, 1, -4, 0, 3], Buffer.from("c3a8a9f09f8f8687", "hex"), 0),
  ]);
});

test("three copies are too few to resume", () => {
  const kinds = comeBack(ASKED_FOR).opening.map((command) => command.case);
  assert.deepEqual(kinds, ["subscribe", "subscribe", "subscribe"]);
});

test("resumed topics are fresh and live, and only those left go the long way", () => {
  const { topics, give, answer, afterResume, fresh } = comeBack(ASKED_FOR, AUTOMATIC);
  answer([1, 3], DIGESTS.AAAACCCC);
  assert.deepEqual(fresh(), ["player:503", "player:41"]);
  assert.deepEqual(afterResume(), [THE_LONG_WAY[1], THE_LONG_WAY[3]]);
  give({ case: "update", value: { topic: "player:41", seq: 8n, version: "EEEE" } });
  assert.equal(topics.get("player:41")?.copy?.version, "EEEE");
});

test("a wrong digest resumes neither asked-for nor automatic topics", () => {
  const { topics, give, answer, afterResume, fresh } = comeBack(ASKED_FOR, AUTOMATIC);
  answer([], DIGESTS.AAAABBBBCCCCDDxx);
  assert.deepEqual(afterResume(), THE_LONG_WAY);
  // The server takes them for resumed until it reads those commands.
  for (const topic of ["player:41", "a"]) {
    const version = topics.get(topic)?.copy?.version;
    give({ case: "update", value: { topic, seq: 8n, version: "EEEE" } });
    assert.equal(topics.get(topic)?.copy?.version, version);
  }
  assert.deepEqual(fresh(), []);
  give({ case: "subscribed", value: {} }, 2);
  give({ case: "following", value: { topic: "a" } });
  assert.deepEqual(fresh(), ["a", "player:41"]);
});

test("an error in reply to resume sends every topic the long way", () => {
  const { give, afterResume, fresh } = comeBack(ASKED_FOR, AUTOMATIC);
  give({ case: "error", value: { code: Code.INVALID_ARGUMENT } }, 1);
  assert.deepEqual(afterResume(), THE_LONG_WAY);
  assert.deepEqual(fresh(), []);
});

test("a topic that is unsubscribed before the reply stays so, whether resumed or left", () => {
  const { topics, answer, afterResume, fresh } = comeBack(ASKED_FOR, AUTOMATIC);
  const names = ["player:41", "player:47"];
  for (const name of names) topics.unsubscribe(name);
  answer([0, 2], DIGESTS.BBBBDDDD);
  const unsubscribes = names.map((topic) => ({ case: "unsubscribe", value: { topic } }));
  assert.deepEqual(afterResume(), [...unsubscribes, THE_LONG_WAY[2], follow()]);
  assert.deepEqual(fresh(), ["a"]);
});

test("a topic that is asked for before the reply waits for its own", () => {
  const { topics, answer, afterResume, fresh } = comeBack(ASKED_FOR, AUTOMATIC);
  void topics.subscribe("a");
  answer([], DIGESTS.AAAABBBBCCCCDDDD);
  assert.deepEqual(afterResume(), [subscribe("a", "DDDD"), follow()]);
  assert.deepEqual(fresh(), Object.keys(ASKED_FOR));
});

test("a connection that is lost before the reply is resumed by the next", () => {
  const { opening, reconnect } = comeBack(ASKED_FOR, AUTOMATIC);
  assert.deepEqual(reconnect(), opening);
});

test("a topic that the server follows meanwhile is still asked for", () => {
  const { give, answer, afterResume } = comeBack(ASKED_FOR, AUTOMATIC);
  give({ case: "following", value: { topic: "player:41" } });
  answer([0, 2], DIGESTS.BBBBDDDD);
  assert.deepEqual(afterResume(), [THE_LONG_WAY[0], THE_LONG_WAY[2], follow()]);
});
