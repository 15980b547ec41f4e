// The SDK in Chromium, where it has a choice of transports.

import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { buildSync } from "esbuild";
import type * as Sdk from "../src/index.js";
import { openBrowser } from "./support/browser.js";
import { eventually, PACKAGE, Server } from "./support/server.js";

/** These live in the page. */
declare const sdk: typeof Sdk;
declare const client: Sdk.Client;
declare const transports: string[];

async function openPage(test: TestContext) {
  const [server, browser] = await Promise.all([Server.start(test, "serve"), openBrowser(test)]);
  const entryPoints = [join(PACKAGE, "build/src/index.js")];
  const script = buildSync({ entryPoints, bundle: true, globalName: "sdk", write: false });
  const page = await browser.newPage();
  await page.goto(`http://${server.apiListen}/healthz`);
  await page.addScriptTag({ content: script.outputFiles[0]?.text ?? "" });

  const connect = (transport: Sdk.ClientOptions["transport"], topics: string[]) =>
    page.evaluate(
      async ({ url, token, transport, topics }) => {
        const client = new sdk.Client(url, token, { transport, longestBackoffMs: 500 });
        Object.assign(globalThis, { client, transports: [] });
        client.on("connected", ({ transport }) => transports.push(transport));
        await Promise.all(topics.map((topic) => client.subscribe(topic)));
      },
      { url: server.url, token: server.token("ann"), transport, topics },
    );
  const copies = (topics: string[]) =>
    page.evaluate((topics) => {
      const state: Record<string, Record<string, Record<string, string | undefined>>> = {};
      for (const topic of topics.filter((topic) => client.isFresh(topic))) {
        state[topic] = {};
        for (const { key, field, value } of client.topic(topic)?.cells() ?? []) {
          (state[topic][key] ??= {})[field] = value;
        }
      }
      return state;
    }, topics);
  return { server, page, connect, copies, used: () => page.evaluate(() => transports) };
}

test("a large snapshot comes aside on WebTransport, and its updates follow it", async (t) => {
  const { server, connect, copies, used } = await openPage(t);
  const fields = Array.from({ length: 50 }, (_, n) => [`f${n}`, "é".repeat(30_000)] as const);
  const put = (field: string, value: string) => ({ topic: "big", key: "k", field, value });
  await server.api("/v1/events", { events: fields.map(([field, value]) => put(field, value)) });

  const loading = { isDone: false, posts: 0 };
  const connected = connect("webtransport", ["big"]).finally(() => (loading.isDone = true));
  while (!loading.isDone) {
    await server.api("/v1/events", { events: [put("posts", String(++loading.posts))] });
  }
  await connected;
  const k = { ...Object.fromEntries(fields), posts: String(loading.posts) };
  await eventually(() => copies(["big"]), { big: { k } });
  assert.deepEqual(await used(), ["webtransport"]);
});

test("where UDP gets no answer, the client falls back to WebSocket", async (t) => {
  const { page, connect, used } = await openPage(t);
  const silent = createSocket("udp4").bind(0, "127.0.0.1");
  t.after(() => silent.close());
  await once(silent, "listening");
  const json = { webTransport: { port: silent.address().port } };
  await page.route("**/v1/transports", (route) => route.fulfill({ json }));
  await connect("auto", ["a"]);
  assert.deepEqual(await used(), ["websocket"]);
});

for (const transport of ["websocket", "webtransport"] as const) {
  const data = process.env.TIDINGS_TEST_DATA ?? "";
  const skip = !data && "needs TIDINGS_TEST_DATA";

  test(`the real match replays over ${transport}, through a restart`, { skip }, async (t) => {
    const { server, connect, copies, used } = await openPage(t);
    const read = (name: string) => readFileSync(join(data, name), "utf8").trim();
    const events = read("match.jsonl")
      .split("\n")
      .map((line): unknown => JSON.parse(line));
    const expected = JSON.parse(read("match.expected.json")) as object;
    await connect(transport, Object.keys(expected));
    for (let at = 0; at < events.length; at += 50) {
      if (at === 1500) await server.stop("SIGTERM").then(() => server.run());
      await server.api("/v1/events", { events: events.slice(at, at + 50) });
    }
    await eventually(() => copies(Object.keys(expected)), expected);
    assert.deepEqual(await used(), [transport, transport]);
  });
}
