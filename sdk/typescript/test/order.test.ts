// Orders of arrival that a real server cannot be made to give on demand.

import assert from "node:assert/strict";
import { test } from "node:test";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { compareKeys } from "../src/core/copy.js";
import { Events } from "../src/core/events.js";
import { Backoff } from "../src/core/random.js";
import { Topics } from "../src/core/topics.js";
import type { Command } from "../src/core/wire.js";
import { Code, type ServerFrame, ServerFrameSchema } from "../src/protocol.js";
import { Asides } from "../src/transport/asides.js";
import { ByteQueue } from "../src/transport/bytes.js";
import { eventually } from "./support/server.js";

function frame(body: MessageInitShape<typeof ServerFrameSchema>["body"], id = 0): ServerFrame {
  return create(ServerFrameSchema, { id, body });
}

function state(kind: "snapshot" | "update", topic: string, seq: bigint): ServerFrame {
  const cells = [{ key: "k", field: "f", value: String(seq) }];
  return frame({ case: kind, value: { topic, seq, cells, version: `v${String(seq)}` } });
}

function openTopics() {
  const backoff = new Backoff({ firstBackoffMs: 1, longestBackoffMs: 1 });
  const [topics, sent] = [new Topics(new Events(), backoff), [] as Command[]];
  topics.open((command) => sent.push(command), false);
  const accept = (id: number) => topics.receive(frame({ case: "subscribed", value: {} }, id));
  return { topics, sent, accept };
}

test("a gap in a topic's numbers resumes it from the last good version", async () => {
  const { topics, sent, accept } = openTopics();
  const loaded = topics.subscribe("a");
  accept(1);
  topics.receive(state("snapshot", "a", 0n));
  for (const seq of [1n, 3n, 4n]) topics.receive(state("update", "a", seq));
  assert.equal((await loaded).value("k", "f"), "1");
  assert.equal(topics.get("a")?.isShownStale, true);
  assert.deepEqual(sent.slice(1), [{ case: "subscribe", value: { topic: "a", version: "v1" } }]);
});

test("frames of a subscription that has been replaced are dropped", async () => {
  const { topics, accept } = openTopics();
  const first = topics.subscribe("a");
  topics.unsubscribe("a");
  const second = topics.subscribe("a");
  await assert.rejects(first, /unsubscribed/);
  accept(1);
  topics.receive(state("snapshot", "a", 5n));
  topics.receive(frame({ case: "unsubscribed", value: { topic: "a" } }, 2));
  accept(3);
  topics.receive(state("snapshot", "a", 6n));
  assert.equal((await second).value("k", "f"), "6");
});

test("a subscription that is refused for a passing reason is asked for again", async () => {
  const { topics, sent, accept } = openTopics();
  const loaded = topics.subscribe("a");
  topics.receive(frame({ case: "error", value: { code: Code.UNAVAILABLE } }, 1));
  await eventually(() => sent.length, 2);
  accept(2);
  topics.receive(state("snapshot", "a", 0n));
  assert.equal((await loaded).value("k", "f"), "0");
});

test("a snapshot on its own stream holds up its topic alone, whenever it comes", () => {
  const aside = (number: bigint) => frame({ case: "aside", value: { topic: "big", number } });
  const [first, second] = [state("snapshot", "big", 0n), state("snapshot", "big", 7n)];
  const [update, other] = [state("update", "big", 1n), state("update", "small", 1n)];
  const reply = frame({ case: "subscribed", value: {} }, 9);
  const main = [aside(1n), update, other, reply, aside(2n)];

  for (let firstAt = 0; firstAt <= main.length; firstAt++) {
    for (let secondAt = 0; secondAt <= main.length; secondAt++) {
      const seen: ServerFrame[] = [];
      const asides = new Asides({
        receive: (frame) => seen.push(frame),
        topicAskedIn: (id) => (id === 9 ? "big" : undefined),
      });
      for (const [at, next] of [...main, undefined].entries()) {
        if (at === secondAt) asides.arrived(2n, second, 100);
        if (at === firstAt) asides.arrived(1n, first, 100);
        if (next) asides.inTurn(next, 10);
        if (next === other) assert.equal(seen.pop(), other);
      }
      assert.deepEqual(seen, [first, update, reply, second]);
      assert.equal(asides.heldBytes, 0);
    }
  }
});

test("bytes come out the same however they were cut", () => {
  const bytes = Uint8Array.from({ length: 12 }, (_, index) => index);
  for (let size = 1; size <= bytes.length; size++) {
    const [queue, taken] = [new ByteQueue(), [] as number[]];
    for (let at = 0; at < bytes.length; at += size) {
      queue.push(bytes.subarray(at, at + size));
      while (queue.length >= 4) taken.push(queue.takeView(4).getUint32(0));
    }
    assert.deepEqual(taken, [0x00010203, 0x04050607, 0x08090a0b]);
  }
});

test("keys sort as their UTF-8 bytes do", () => {
  const keys = ["", "a", "a\0", "ab", "é", "\uffff", "🏆", "🏇", "🏆a", "\u{10ffff}"];
  for (const a of keys) {
    for (const b of keys) {
      assert.equal(Math.sign(compareKeys(a, b)), Buffer.compare(Buffer.from(a), Buffer.from(b)));
    }
  }
});
