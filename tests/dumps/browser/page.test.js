// Uses the pages that ../page.rs has written, with a real pointer and keyboard.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/**
 * Tests one file, which must raise no error and ask for no other.
 * @param {string} file @param {string} what @param {(page: Page) => Promise<void>} use @returns {void}
 */
function testPage(file, what, use) {
  test(what, async () => {
    const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, offline: true });
    const address = pathToFileURL(join(process.env.PAGES ?? "", file)).href;
    /** @type {string[]} */
    const trouble = [];
    page.on("pageerror", (error) => trouble.push(String(error)));
    page.on("console", (message) => message.type() === "error" && trouble.push(message.text()));
    page.on("request", (request) => request.url() !== address && trouble.push(request.url()));
    await page.goto(address);
    await use(page);
    await drawn(page);
    assert.deepEqual(trouble, []);
    await page.close();
  });
}

/** @param {Page} page @returns {Promise<unknown>} */
function drawn(page) {
  return page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
}

/** @param {Page} page @param {string} selector @param {RegExp[]} patterns @returns {Promise<void>} */
async function assertSays(page, selector, ...patterns) {
  const text = (await page.textContent(selector)) ?? "";
  for (const pattern of patterns) assert.match(text, pattern);
}

/** @param {Page} page @param {string} text @returns {Promise<void>} */
async function find(page, text) {
  await page.fill("#search", text);
  await page.press("#search", "Enter");
  await drawn(page);
}

/** Where a step's bar is in the window, and the colour there. @param {Page} page @param {string} title */
async function bar(page, title) {
  await drawn(page);
  return page.evaluate((title) => {
    const run = steps.find((step) => step.title === title)?.run;
    if (!run) throw new Error(`${title} has no bar`);
    const [left, right] = [run.start, run.end].map(timeline.projection());
    const [x, y, corner] = [(left + right) / 2, timeline.top(run) + 6, timeline.canvas.getBoundingClientRect()];
    const under = timeline.pen.getImageData(x, timeline.top(run) + timeline.rowHeight - 2, 1, 1).data;
    return { x: corner.x + x, y: corner.y + y, width: right - left, isRed: under[0] > 200 && under[1] < 60 };
  }, title);
}

testPage("diamond.html", "the summary has its figures and the timeline its lanes", async (page) => {
  await assertSays(page, "#figures", /Tasks5/, /Device use/, /Overlap/, /64 B to the device, 48 B back/, /Critical path/);
  const lanes = await page.evaluate(() => recording.lanes.map((lane) => lane.title));
  for (const lane of ["host guards", "host worker 0", "stream 0"]) assert.ok(lanes.includes(lane), lane);
  assert.equal(await page.locator(".box").count(), 5);
});

testPage("diamond.html", "a box explains its task, and its links lead on", async (page) => {
  await page.locator(".box", { hasText: "right" }).click();
  await assertSays(page, "#details", /programs\.rs:\d+/, /reads x\[2\.\.6\] \(16 B\)/, /On host worker 0/,
    /top: read after write \(RAW\) of x\[2\.\.6\]/, /Copies that it caused \(16 B\)download x\[2\.\.6\]/);
  await page.locator("#details .link", { hasText: "download" }).first().click();
  await assertSays(page, "#details", /^download x/, /inserted it for right/);
  await page.click("#show-neighbours");
  await page.locator(".box", { hasText: "top" }).click();
  await assertSays(page, "#details h2", /^top/);
  await page.reload();
  await assertSays(page, "#details h2", /^top/);
});

testPage("one-stream.html", "a bar selects its box, and stream order is told from a dependency", async (page) => {
  const long = await bar(page, "long");
  assert.ok(long.isRed);
  await page.mouse.click(long.x, long.y);
  await assertSays(page, ".box.chosen.critical", /long/);
  await page.locator(".box", { hasText: "short" }).click();
  await assertSays(page, "#details .why", /only for stream order: it does not depend on long/);
  assert.ok((await bar(page, "short")).width >= 10);
  await page.keyboard.press("Escape");
  await page.locator("#findings li", { hasText: "stream order" }).locator(".link").click();
  await assertSays(page, "#details h2", /^short/);
});

for (const [file, one, other, answer] of /** @type {const} */ ([
  ["diamond.html", "host_read", "right", /host_read l depends on right.*bottom follows right: read after write/],
  ["one-stream.html", "long", "short", /Neither depends on the other.*only stream order kept them apart/],
])) {
  testPage(file, `it says why ${one} and ${other} did not overlap`, async (page) => {
    await page.locator(".box", { hasText: one }).click();
    await page.locator(".box", { hasText: other }).click({ modifiers: ["Shift"] });
    await assertSays(page, "#details", answer);
  });
}

testPage("one-stream.html", "both views zoom and pan", async (page) => {
  /** @param {{x: number, y: number}} at @returns {Promise<void>} */
  const zoom = async ({ x, y }) => {
    await page.mouse.move(x, y);
    await page.mouse.wheel(0, -300);
    await drawn(page);
  };
  /** @param {{x: number, y: number}} from @returns {Promise<void>} */
  const drag = async ({ x, y }) => {
    await page.mouse.move(x, y);
    await page.mouse.down();
    await page.mouse.move(x + 40, y, { steps: 2 });
    await page.mouse.up();
  };
  const box = async () => {
    const area = await page.locator(".box", { hasText: "long" }).boundingBox();
    assert.ok(area);
    return { x: area.x + area.width / 2, y: area.y + area.height / 2, width: area.width };
  };
  for (const [measure, fit] of /** @type {const} */ ([[() => bar(page, "long"), "#timeline-fit"], [box, "#graph-fit"]])) {
    const before = await measure();
    await zoom(before);
    const zoomed = await measure();
    assert.ok(zoomed.width > 2 * before.width && Math.abs(zoomed.x - before.x) < 3, fit);
    await drag(zoomed);
    assert.ok(Math.abs((await measure()).x - zoomed.x - 40) < 2, fit);
    await page.click(fit);
    assert.ok(Math.abs((await measure()).width - before.width) < 1, fit);
  }
  await assertSays(page, "#details h2", /^Why did this wait/);
});

testPage("replays.html", "a replayed task says that it was not timed by itself", async (page) => {
  await assertSays(page, "#graph", /link\s+× 120/);
  await page.fill("#search", "link");
  await page.press("#search", "Shift+Enter");
  await assertSays(page, "#matches", /120 of 120/);
  await assertSays(page, "#details", /in a graph replay/, /for all 40 steps; not measured per task/);
});

testPage("untimed.html", "without times, none are made up", async (page) => {
  await find(page, "left");
  await assertSays(page, "#details", /times were not measured/);
  assert.doesNotMatch((await page.innerText("body")) ?? "", /\d (ns|µs|ms)/);
});

testPage("empty.html", "an empty recording is an empty page", async (page) => {
  await find(page, "anything");
  await assertSays(page, "#matches", /0 found/);
});

testPage("awkward.html", "names stay text", async (page) => {
  /** @type {string[]} */
  const names = JSON.parse(process.env.NAMES ?? "");
  await page.fill("#search", "programs.rs");
  for (const name of names) {
    await page.press("#search", "Enter");
    assert.equal(await page.locator("#details h2").evaluate((heading) => heading.firstChild?.textContent), name);
  }
  await assertSays(page, "#graph", /<b>&amp;<\/b>/, /矩阵乘法/);
  await page.click("#show-neighbours");
  assert.equal(await page.locator("script").count(), 2);
  assert.match(await page.title(), /anabranch/);
});

testPage("awkward.svg", "the picture is well-formed", async (page) => {
  assert.equal(await page.locator("parsererror, script").count(), 0);
  assert.equal(await page.locator(".box").count(), 10);
});

testPage("large.html", "100,000 tasks can be searched and followed", async (page) => {
  await drawn(page);
  console.log(`opened in ${Math.round(await page.evaluate(() => performance.now()))} ms`);
  await assertSays(page, "#figures", /Tasks100,000/);
  assert.ok((await page.locator("*").count()) < 2000);
  await find(page, " 77777");
  await assertSays(page, "#details", /^\w+ 77777/, /Waits for/);
  await page.click("#show-neighbours");
  assert.ok((await page.locator(".box").count()) > 1);
});
