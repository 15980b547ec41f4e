// `tidings demo`, played in Chromium.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { BrowserContext, Page } from "playwright-core";
import { openBrowser } from "./support/browser.js";
import { eventually, Server } from "./support/server.js";

const MARKUP = "<img src=x onerror=alert(1)>";

async function join(browser: BrowserContext, url: string, name: string): Promise<Page> {
  const page = await browser.newPage();
  await page.goto(url);
  await page.getByText("1,000 gold").waitFor();
  await page.getByLabel("Your name").fill(name);
  await page.getByLabel("Your name").press("Enter");
  return page;
}

function person(page: Page, list: "#friends" | "#strangers", name: string) {
  return page.locator(`${list} li`, { hasText: name });
}

async function say(page: Page, text: string): Promise<void> {
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.getByRole("button", { name: "Send" }).click();
}

function messages(page: Page): Promise<string[]> {
  return page.locator("#messages p").allTextContents();
}

for (const transport of ["WebSocket", "WebTransport"]) {
  test(`two players become friends over ${transport}, and outlast a crash`, async (t) => {
    const [server, browser] = await Promise.all([Server.start(t, "demo"), openBrowser(t)]);
    const url = `${server.page}/?transport=${transport.toLowerCase()}`;
    const [ann, bob] = [await join(browser, url, "Ann"), await join(browser, url, MARKUP)];
    const bothShow = (text: string) =>
      Promise.all([ann, bob].map((page) => page.getByText(text).waitFor()));
    await bothShow(`Live over ${transport}`);

    await person(ann, "#strangers", MARKUP).getByText("Add friend").click();
    await person(bob, "#friends", "Ann").getByText("Accept").click();
    await person(ann, "#friends", MARKUP).getByText("Flying the scout").waitFor();
    await person(bob, "#friends", "Ann").getByText("Flying the scout").waitFor();

    await person(bob, "#friends", "Ann").getByTitle("Message").click();
    await bob.getByPlaceholder("Message Ann").waitFor();
    await say(bob, MARKUP);
    await ann.locator("#rooms").getByText(MARKUP).click();
    await eventually(() => messages(ann), [MARKUP]);
    for (const page of [ann, bob]) assert.equal(await page.locator("img[src=x]").count(), 0);

    await server.stop("SIGKILL");
    await server.run();
    await say(ann, "Still there?");
    await eventually(() => messages(bob), [MARKUP, "Still there?"]);
    await bothShow(`Live over ${transport}`);
    await bob.getByText("120 gold").click();
    await person(ann, "#friends", MARKUP).getByText("Flying the dart").waitFor();
    await bob.goto("about:blank");
    await person(ann, "#friends", MARKUP).getByText("Offline").waitFor();
  });
}

test("one player has the whole game, with the bots", async (t) => {
  const [server, browser] = await Promise.all([Server.start(t, "demo"), openBrowser(t)]);
  const page = await join(browser, server.page, "Ann");

  await person(page, "#strangers", "Dynamo").getByText("Add friend").click();
  await person(page, "#friends", "Dynamo").getByTitle("Invite to team").click();
  await page.locator(".seat.ready", { hasText: "Dynamo" }).waitFor();

  await page.getByLabel("Mine the asteroid").click({ clickCount: 150 });
  await page.locator("#board li.own").getByText("150", { exact: true }).waitFor();

  await page.getByText("400 gold").dblclick();
  await page.locator("#ships .flown", { hasText: "nova" }).waitFor();
  await page.reload();
  await page.getByText("600 gold").waitFor();
  const stranger = await fetch(`${server.page}/welcome`, { method: "POST" });
  assert.equal(stranger.status, 401);

  const bySprocket = page.locator(".message", { hasText: "Sprocket" });
  await bySprocket.first().waitFor();
  await person(page, "#friends", "Sprocket").getByTitle("Block").click();
  await eventually(() => bySprocket.count(), 0);

  await person(page, "#friends", "Widget").getByTitle("Message").click();
  await page.getByPlaceholder("Message Widget").waitFor();
  await say(page, "W".repeat(300));
  await eventually(async () => (await messages(page)).length, 2);
  for (const width of [320, 800, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
  }
});
