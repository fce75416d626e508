"use strict";
// The recording, unpacked from the rows that mod.rs embeds. Times are in nanoseconds.

/**
 * @typedef {[buffer: number, range: number, usage: number, bytes: number]} AccessorRow
 * @typedef {[[title: number, kind: number, source: number, colour: number, run: number | null,
 *   cause: number | null, box: number | null, submitted: number | null, bytes: number,
 *   error: number | null], accessors: AccessorRow[]]} StepRow
 * @typedef {[from: number, to: number, kind: number, buffer: number, range: number]} EdgeRow
 * @typedef {["nothing", []] | ["submission", []] | ["stream", [run: number]]
 *   | ["dependency", [run: number, edge: number]]} Blocker
 * @typedef {[[title: number, batch: number, lane: number, row: number, measured: number,
 *   start: number, end: number, ready: number, issued: number | null, slowCall: number | null,
 *   previous: number | null], Blocker]} RunRow
 *
 * @typedef {object} Recording
 * @property {string | null} program
 * @property {string[]} devices
 * @property {boolean} timed
 * @property {string | null} dropped
 * @property {[heading: string, figure: string, meaning: string][]} figures
 * @property {[name: string, time: number][]} shares Of the critical path.
 * @property {[text: string, step: number][]} findings
 * @property {{title: string, isProgram: boolean, device: number | null}[]} lanes
 * @property {number[]} criticalRuns
 * @property {number[]} criticalSteps
 * @property {StepRow[]} steps
 * @property {EdgeRow[]} edges
 * @property {RunRow[]} runs
 * @property {string[]} texts What the numbers in rows stand for.
 * @property {string | null} picture The graph as SVG, unless it is too large.
 */

/** @type {Recording} */
const recording = JSON.parse(document.getElementById("data")?.textContent ?? "");
const { texts } = recording;
const EDGE_KINDS = /** @type {const} */ (["RAW", "WAR", "WAW", "order", "data"]);

/** The page counts from the first submission. */
const epoch = recording.steps[0]?.[0][7] ?? 0;

class Run {
  /** @param {RunRow} run */
  constructor([[title, batch, lane, row, measured, start, end, ready, issued, slowCall, previous], blocker]) {
    this.title = texts[title];
    /** What it is called if it has several steps. */
    this.batch = texts[batch];
    this.lane = lane;
    this.row = row;
    this.measured = measured === 1;
    this.start = start - epoch;
    this.end = end - epoch;
    /** When its blocker was over. */
    this.ready = Math.max(0, ready - epoch);
    this.issued = issued && issued - epoch;
    /** When the slow call began that it started in. */
    this.slowCall = slowCall && slowCall - epoch;
    this.previous = previous;
    this.blocker = blocker;
    this.isCritical = false;
    /** @type {Step[]} */
    this.steps = [];
  }
}

const runs = recording.runs.map((row) => new Run(row));

class Step {
  /** @param {StepRow} row @param {number} index */
  constructor([[title, kind, source, colour, run, cause, box, submitted, bytes, error], accessors], index) {
    this.index = index;
    this.title = texts[title];
    this.kind = texts[kind];
    this.source = texts[source];
    this.colour = texts[colour];
    this.run = run === null ? null : runs[run];
    this.cause = cause;
    this.box = box;
    this.submitted = submitted && submitted - epoch;
    this.bytes = bytes;
    this.error = error === null ? null : texts[error];
    this.accessors = accessors;
    this.isCritical = false;
    /** @type {Step[]} What the runtime inserted for it. */
    this.inserted = [];
  }

  /** Sought when needed, since an index of all edges would delay the page. @returns {EdgeRow[]} */
  before() {
    return recording.edges.filter((edge) => edge[1] === this.index);
  }

  /** @returns {EdgeRow[]} */
  after() {
    return recording.edges.filter((edge) => edge[0] === this.index);
  }

  /** Its own run, and those of what was inserted for it. @returns {Run[]} */
  allRuns() {
    return [this, ...this.inserted].flatMap((step) => step.run ?? []);
  }

  /** Its own run, or else the first of those that were inserted for it. @returns {Run | null} */
  firstRun() {
    return this.run ?? this.allRuns().sort((a, b) => a.start - b.start)[0] ?? null;
  }
}

const steps = recording.steps.map((row, index) => new Step(row, index));
for (const step of steps) {
  step.run?.steps.push(step);
  if (step.cause !== null) steps[step.cause].inserted.push(step);
}
for (const run of recording.criticalRuns) runs[run].isCritical = true;
for (const step of recording.criticalSteps) {
  steps[step].isCritical = true;
  steps[steps[step].cause ?? step].isCritical = true;
}

/**
 * Edges by the step at one of their ends.
 * @param {EdgeRow[]} edges @param {0 | 1} end @returns {[Step, EdgeRow[]][]}
 */
function bySteps(edges, end) {
  /** @type {Map<Step, EdgeRow[]>} */
  const groups = new Map();
  for (const edge of edges) {
    const step = steps[edge[end]];
    if (!groups.get(step)?.push(edge)) groups.set(step, [edge]);
  }
  return [...groups];
}

/**
 * The first position at which `isPast` holds, given that it holds from there on.
 * @template T @param {T[]} items @param {(item: T) => boolean} isPast @returns {number}
 */
function firstPast(items, isPast) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** What the user has picked. Each view draws itself from this. */
const choice = {
  /** @type {Step | null} */
  step: null,
  /** @type {Step | null} A second one, to compare it with. */
  other: null,
  /** @type {Set<Step> | null} What the search found, if there is one. */
  matches: null,
};
