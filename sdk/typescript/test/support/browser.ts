// Real Chromium, from `TIDINGS_TEST_CHROMIUM` or the path.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { TestContext } from "node:test";
import { type BrowserContext, chromium } from "playwright-core";
import { DEADLINE_MS } from "./server.js";

/** The test fails if a page throws. */
export async function openBrowser(test: TestContext): Promise<BrowserContext> {
  const onPath = process.env.PATH?.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.TIDINGS_TEST_CHROMIUM ?? onPath?.find(existsSync);
  assert.ok(executablePath, "install chromium, or set TIDINGS_TEST_CHROMIUM");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  const context = await browser.newContext({
    viewport: { width: 1440, height: 900 },
    reducedMotion: "reduce",
  });
  const thrown: Error[] = [];
  context.setDefaultTimeout(DEADLINE_MS);
  context.on("weberror", (report) => thrown.push(report.error()));
  test.after(async () => {
    await browser.close();
    assert.deepEqual(thrown, []);
  });
  return context;
}
