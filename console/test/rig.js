// A real server and a real browser. TIDINGS names the binary, and CHROMIUM the browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

export const KEY = "the-key-with-every-right";

/** Generous, because tests share a small machine. A passing test never waits for it. */
const DEADLINE_MS = 60_000;

const BINARY =
  process.env.TIDINGS ?? fileURLToPath(new URL("../../target/debug/tidings", import.meta.url));

export function launch() {
  const find = () => execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? find() });
}

/** Both end with the test, which fails if the page threw, broke its policy or leaked a key. */
export async function start(test, browser, keys = "") {
  const cwd = mkdtempSync(join(tmpdir(), "tidings-"));
  const env = { TIDINGS_API_KEY: KEY };
  const setKeys = (text) => writeFileSync(join(cwd, "keys.toml"), text);
  if (keys) {
    setKeys(keys);
    env.TIDINGS_KEYS_FILE = "keys.toml";
  }
  const args = ["serve", "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0"];
  const child = spawn(BINARY, args, { cwd, env, stdio: ["ignore", "pipe", "ignore"] });
  const [exit, faults] = [once(child, "exit"), []];
  const stop = () => (child.kill("SIGKILL"), exit);
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  test.after(async () => {
    await Promise.all([page.close(), stop()]);
    rmSync(cwd, { recursive: true });
    assert.deepEqual(faults, []);
  });

  const facts = {};
  for await (const line of createInterface(child.stdout)) {
    const [name, fact] = line.trim().split(/ +/);
    facts[name] = fact;
    if (name === "console") break;
  }
  const origin = new URL(facts.console).origin;
  page.setDefaultTimeout(DEADLINE_MS);
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (line) => /Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(origin) || url.includes(KEY)) faults.push(url);
  });
  await page.goto(origin);

  return {
    page,
    origin,
    stop,
    setKeys,
    async signIn(key = KEY) {
      await page.getByLabel("Backend key").fill(key);
      await page.keyboard.press("Enter");
    },
    async call(path, body) {
      const headers = { authorization: `Bearer ${KEY}` };
      const reply = await fetch(origin + path, {
        method: "POST",
        headers,
        body: JSON.stringify(body),
      });
      assert.equal(reply.status, 200, await reply.text());
    },
    /** Connects a player from a page of its own, and keeps them there. */
    async connect(player, game, device, topics = []) {
      const token = execFileSync(BINARY, ["token", player, "--game", game, "--read", "*"], {
        cwd,
        env,
      });
      const frames = [{ connect: { token: token.toString().trim(), device } }];
      frames.push(...topics.map((topic) => ({ subscribe: { topic } })));
      const other = await browser.newPage();
      test.after(() => other.close());
      await other.goto(`${origin}/healthz`);
      await other.evaluate(
        ([url, frames]) => {
          const socket = (window.socket = new WebSocket(url));
          socket.onopen = () =>
            frames.forEach((it, id) => socket.send(JSON.stringify({ id: id + 1, ...it })));
        },
        [facts.clients, frames],
      );
      return other;
    },
  };
}
