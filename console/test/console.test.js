import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Reading } from "../src/metrics.js";
import { KEY, launch, start } from "./rig.js";

const MARKUP = `<img src=x onerror="document.title='run'">&amp;/?#%`;

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

const put = (topic, key, value) => ({ topic, key, field: "f", value });
const card = (page, title) =>
  page.locator("article", { has: page.locator("h2", { hasText: title }) });
const see = (place, text) => place.getByText(text).first().waitFor();

async function search(page, tab, label, text) {
  await page.getByRole("link", { name: tab, exact: true }).click();
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

test("it shows nothing without a key, and keeps the key nowhere", async (t) => {
  const { page, origin, signIn } = await start(t, browser);
  const policy = (await fetch(`${origin}/console/`)).headers.get("content-security-policy");
  assert.match(policy, /default-src 'none'; script-src 'self';/);
  await signIn("not-the-key");
  await see(page, "the API key is wrong");
  assert.ok(await page.locator("#console").isHidden());

  await signIn();
  await see(page, "Healthy");
  const kept = await page.evaluate(() => [
    [location.href, document.cookie, { ...localStorage }, { ...sessionStorage }],
    [document.documentElement.outerHTML, document.querySelector("#key").value],
  ]);
  assert.ok(!JSON.stringify(kept).includes(KEY));
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Backend key").waitFor();
});

test("the overview follows the load, and then the server's death", async (t) => {
  const { page, signIn, call, connect, stop } = await start(t, browser);
  await connect("ann", "rocket", "phone", ["match:7"]);
  await signIn();
  let isLoading = true;
  const load = (async () => {
    for (let n = 0; isLoading; n++) {
      await call("/v1/events", { events: [put(n % 4 ? "match:7" : MARKUP, "k", `${n}`)] });
    }
  })();
  try {
    await see(page.locator("#tiles"), /^Connections1$/);
    await see(page.locator("#map"), /active · [1-9].* writes\/s/);
    await see(card(page, "Deliveries a second"), /to clients [1-9]/);
    for (const title of ["Backend latency", "Store write latency", "Fan-out latency"]) {
      await see(card(page, title), /p99 [\d.]+ [µm]?s/);
      await card(page, title).locator('.trace[d*="L"]').first().waitFor({ state: "attached" });
    }
    await see(page.locator("#hottest tbody tr:nth-child(2)"), MARKUP);
    await page.locator("#hottest tbody tr:nth-child(1)").getByText("match:7").click();
    await page.locator("#topic .changed").waitFor();
  } finally {
    isLoading = false;
    await load;
  }
  await stop();
  await see(page, "Unreachable");
  await see(page, "the server cannot be reached");
});

test("the topic browser is live, turns pages and shows markup as text", async (t) => {
  const { page, signIn, call } = await start(t, browser);
  await signIn();
  await search(page, "Topics", "Topic", MARKUP);
  await see(page, "This topic is empty.");
  await call("/v1/events", { events: [put(MARKUP, MARKUP, MARKUP)] });
  assert.equal(await page.locator("#topic code").textContent(), MARKUP);
  assert.equal(await page.locator("main img").count(), 0);

  const events = Array.from({ length: 150 }, (_, n) => put(MARKUP, `k${1000 + n}`, `value ${n}`));
  await call("/v1/events", { events: [...events, { ...put(MARKUP, MARKUP), delete: true }] });
  await page.getByRole("link", { name: "Next page" }).click();
  await see(page.locator("#topic tbody tr").first(), "value 100");
  await page.getByLabel("Greatest keys first").check();
  await see(page.locator("#topic tbody tr").first(), "value 149");
});

test("a player's connections, friends and wallet history are looked up", async (t) => {
  const { page, signIn, call, connect } = await start(t, browser);
  const op = (id, amount, reason) => ({
    id,
    player: "ann",
    reason,
    changes: [{ currency: "gold", amount }],
  });
  await call("/v1/wallets/ops", { ops: [op("gift", "20", "welcome"), op("buy", "-12.5", MARKUP)] });
  await call("/v1/friendships", { friendships: [{ a: "ann", b: MARKUP }] });
  await call("/v1/events", { events: [put("player:ann", "loadout", "axe")] });
  await signIn();
  await search(page, "Players", "Player", "ann");
  await see(card(page, "Connections"), "never connected");
  await connect("ann", "rocket", "phone");
  await see(card(page, "Connections"), "rocketphoneonline");
  await see(card(page, "Balances"), "gold7.50");
  const newest = await card(page, "Wallet history")
    .locator("tbody tr")
    .first()
    .locator("td")
    .allTextContents();
  assert.deepEqual(newest.slice(2), ["buy", MARKUP, "-12.50 gold", "7.50 gold"]);

  await card(page, "Friends").getByRole("link", { name: MARKUP }).click();
  await see(card(page, "Friends"), "annfriend");
  await see(card(page, "Balances"), "The wallet is empty.");
});

test("a limited key sees only its part, until it is withdrawn", async (t) => {
  const keys = (secret) =>
    `keys.support = { secrets = ["${secret}"], actions = ["read"], topics = ["friends:*"] }`;
  const { page, signIn, setKeys } = await start(t, browser, keys("the-key-of-support"));
  await signIn("the-key-of-support");
  await see(page, "needs the action `monitor`");
  await search(page, "Players", "Player", "ann");
  await see(card(page, "Friends"), "No friends or requests.");
  await see(card(page, "Balances"), 'does not cover the topic "wallet:ann"');
  setKeys(keys("another-key-for-support"));
  await see(page.locator("#sign-in"), "the API key is wrong");
});

test("quantiles are of what happened between two readings", () => {
  const reading = (...counts) =>
    new Reading(
      ["0.1", "1", "+Inf"].map((le, n) => `tidings_t_bucket{le="${le}"} ${counts[n]}`).join("\n"),
    );
  const [before, now] = [reading(500, 500, 500), reading(550, 590, 600)];
  const quantiles = [0.25, 0.7, 0.99].map((share) => now.quantile(before, "t", share).toFixed(2));
  assert.deepEqual(quantiles, ["0.05", "0.55", "1.00"]);
  assert.ok(Number.isNaN(now.quantile(now, "t", 0.5)));
});
