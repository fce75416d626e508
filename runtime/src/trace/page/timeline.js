// The timeline: a row for each lane, on a canvas, which draws at most a bar a pixel.

const RULER = 34;
const MOST_ROWS_IN_A_LANE = 4;
const MOST_CONNECTORS = 400;
const [INK, FAINT, CRITICAL, CHOSEN] = ["#1d2530", "#5b6573", "#d92b2b", "#0b57d0"];

class Timeline {
  constructor() {
    this.canvas = byId("timeline", HTMLCanvasElement);
    const pen = this.canvas.getContext("2d");
    if (!pen) throw new Error("the browser has no canvas");
    this.pen = pen;
    this.hatching = Timeline.hatching(pen);
    this.gutter = recording.devices.length > 1 ? 180 : 122;

    /** @type {Run[][][]} By lane and by row within it, in order of time. */
    const lanes = recording.lanes.map(() => []);
    for (const run of [...runs].sort((a, b) => a.start - b.start)) (lanes[run.lane][run.row] ??= []).push(run);
    let count = 0;
    this.firstRows = lanes.map((rows) => (count += Math.min(rows.length, MOST_ROWS_IN_A_LANE)) - Math.min(rows.length, MOST_ROWS_IN_A_LANE));
    this.rows = lanes.flat();
    this.rowHeight = Math.max(14, Math.min(28, Math.floor((0.32 * innerHeight - RULER - 4) / Math.max(count, 1))));
    this.height = RULER + Math.max(count, 1) * this.rowHeight + 2;
    this.canvas.style.height = `${this.height}px`;

    this.axis = new Axis(true);
    /** The places that are in view. */
    this.from = 0;
    this.to = 1;
    this.isDrawPending = false;
    this.fit();
    this.listen();
  }

  /** @param {CanvasRenderingContext2D} pen @returns {CanvasPattern | string} */
  static hatching(pen) {
    const tile = new OffscreenCanvas(6, 6);
    const stripes = tile.getContext("2d");
    if (!stripes) return "transparent";
    stripes.strokeStyle = "#ffffffb0";
    stripes.stroke(new Path2D("M-1,7L7,-1M-1,1L1,-1M5,7L7,5"));
    return pen.createPattern(tile, "repeat") ?? "transparent";
  }

  /** @returns {void} */
  listen() {
    const { canvas } = this;
    navigate(canvas, this);
    new ResizeObserver(() => this.redraw()).observe(canvas);
    onPress("timeline-fit", () => this.fit());
    onPress("timeline-in", () => this.zoom(2, this.gutter + this.width() / 2));
    onPress("timeline-out", () => this.zoom(0.5, this.gutter + this.width() / 2));
    const squeeze = byId("squeeze", HTMLInputElement);
    squeeze.addEventListener("change", () => {
      this.axis = new Axis(squeeze.checked);
      this.fit();
    });
    canvas.addEventListener("dblclick", (event) => {
      const at = this.placeAt(event.offsetX);
      const { start, end } = this.axis.find((stretch) => stretch.place > at);
      this.frame(start, end, 0.03);
    });
    const tip = byId("tip", HTMLElement);
    canvas.addEventListener("pointerleave", () => (tip.hidden = true));
    canvas.addEventListener("pointermove", (event) => {
      const run = event.buttons ? null : this.runAt(event.offsetX, event.offsetY);
      tip.hidden = !run;
      if (!run) return;
      tip.textContent = `${shortened(run.title, 200)}\n${timing(run)}`;
      tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4)}px`;
      tip.style.top = `${event.clientY + 16}px`;
    });
  }

  /** @returns {number} */
  width() {
    return Math.max(1, this.canvas.clientWidth - this.gutter - 8);
  }

  /** @param {number} x @returns {number} */
  placeAt(x) {
    return this.from + ((x - this.gutter) / this.width()) * (this.to - this.from);
  }

  /** A function from times to pixels, for as long as the view stays. @returns {(time: number) => number} */
  projection() {
    const scale = this.width() / (this.to - this.from);
    return (time) => this.gutter + (this.axis.place(time) - this.from) * scale;
  }

  /** @param {Run} run @returns {number} */
  top(run) {
    return RULER + (this.firstRows[run.lane] + (run.row % MOST_ROWS_IN_A_LANE)) * this.rowHeight;
  }

  /** @param {number} from @param {number} to @returns {void} */
  show(from, to) {
    const [margin, whole] = [0.005 * this.axis.length, 1.01 * this.axis.length];
    const span = Math.min(Math.max(to - from, 100), whole);
    this.from = Math.min(Math.max((from + to - span) / 2, -margin), whole - margin - span);
    this.to = this.from + span;
    this.redraw();
  }

  /** @returns {void} */
  fit() {
    this.show(-this.axis.length, 2 * this.axis.length);
  }

  /** @param {number} start @param {number} end @param {number} margin A share of their distance. @returns {void} */
  frame(start, end, margin) {
    const [from, to] = [this.axis.place(start), this.axis.place(end)];
    this.show(from - margin * (to - from), to + margin * (to - from));
  }

  /** @param {number} dx @param {number} dy @returns {void} */
  pan(dx, dy = 0) {
    byId("lanes", HTMLElement).scrollTop -= dy;
    const shift = (dx / this.width()) * (this.to - this.from);
    this.show(this.from - shift, this.to - shift);
  }

  /** @param {number} factor @param {number} x @returns {void} */
  zoom(factor, x) {
    const [at, bounded] = [this.placeAt(x), Math.min(factor, (this.to - this.from) / 100)];
    this.show(at - (at - this.from) / bounded, at + (this.to - at) / bounded);
  }

  /** @param {number} x @param {number} y @param {boolean} isSecond @returns {void} */
  pick(x, y, isSecond) {
    const run = this.runAt(x, y);
    select(run?.steps.find((step) => choice.matches?.has(step) ?? step.cause === null) ?? run?.steps[0] ?? null, this, isSecond);
  }

  /** @param {number} x @param {number} y @returns {Run | null} */
  runAt(x, y) {
    const project = this.projection();
    /** @param {Run} run @returns {number} */
    const distance = (run) => Math.max(project(run.slowCall ?? run.start) - x, x - project(run.end), 0);
    const near = this.rows
      .filter((row) => x >= this.gutter && y >= this.top(row[0]) && y < this.top(row[0]) + this.rowHeight)
      .flatMap((row) => {
        const next = firstPast(row, (run) => project(run.end) >= x);
        return row.slice(Math.max(0, next - 1), next + 1);
      });
    return near.filter((run) => distance(run) <= 4).sort((a, b) => distance(a) - distance(b))[0] ?? null;
  }

  /** Brings the chosen step into view, large enough to see. @returns {void} */
  reveal() {
    const own = choice.step?.run ? [choice.step.run] : (choice.step?.allRuns() ?? []);
    if (own.length === 0) return;
    const start = own.reduce((least, run) => Math.min(least, run.start), Infinity);
    const end = own.reduce((most, run) => Math.max(most, run.end), start + 100);
    const [left, right] = [start, end].map(this.projection());
    if (own.length > 1 && right - left < 200) this.frame(start, end, 0.5);
    else if (right - left < 12) this.frame(start, end, 12);
    else if (right - left > this.width()) this.frame(start, end, 0.1);
    else if (left < this.gutter || right > this.gutter + this.width()) this.pan(this.gutter + (this.width() - left - right) / 2);
    const lanes = byId("lanes", HTMLElement);
    lanes.scrollTop = Math.max(0, this.top(own[0]) + 2 * this.rowHeight - lanes.clientHeight);
  }

  /** @returns {void} */
  redraw() {
    if (this.isDrawPending) return;
    this.isDrawPending = true;
    requestAnimationFrame(() => {
      this.isDrawPending = false;
      this.draw();
    });
  }

  /** @returns {void} */
  draw() {
    const { canvas, pen } = this;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, this.height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const project = this.projection();
    this.drawLanes();
    pen.beginPath();
    pen.rect(this.gutter, 0, canvas.clientWidth, this.height);
    pen.clip();
    if (recording.timed) this.drawRuler(project);
    else this.write("Times were not measured: bars show only the order.", this.gutter + 4, RULER / 2, FAINT);
    this.drawCriticalPath(project);
    for (const row of this.rows) this.drawRow(row, project);
    if (choice.step) this.drawChoice(choice.step, project);
  }

  /** @param {string} text @param {number} x @param {number} y @param {string} colour @returns {void} */
  write(text, x, y, colour) {
    this.pen.fillStyle = colour;
    this.pen.fillText(text, x, y);
  }

  /** @param {string | CanvasPattern} colour @param {[number, number, number, number]} area @returns {void} */
  fill(colour, ...area) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(...area);
  }

  /** @returns {void} */
  drawLanes() {
    recording.lanes.forEach(({ title, device }, lane) => {
      const top = RULER + this.firstRows[lane] * this.rowHeight;
      const startsGroup = recording.lanes[lane - 1]?.device !== device;
      this.fill(startsGroup ? "#b7bec8" : "#eceef2", 0, top, this.canvas.clientWidth, 1);
      this.write(title, 10, top + this.rowHeight / 2, device === null ? FAINT : INK);
    });
  }

  /** @param {(time: number) => number} project @returns {void} */
  drawRuler(project) {
    const perPixel = (this.to - this.from) / this.width();
    const [step, first, last] = [roundStep(90 * perPixel), this.axis.time(this.from), this.axis.time(this.to)];
    let [tickFreeFrom, pauseFreeFrom] = [0, 0];
    for (const { start, end, scale } of this.axis.stretches.filter((it) => it.end > first && it.start < last)) {
      const [from, to] = [Math.max(start, first), Math.min(end, last)];
      if (scale < 1) {
        const [left, right, text] = [project(from), project(to), formatTime(end - start)];
        this.fill("#e9ecf0", left, RULER - 2, right - left, this.height);
        const width = this.pen.measureText(text).width;
        if (width > right - left + 24 || (left + right - width) / 2 < pauseFreeFrom) continue;
        this.write(text, (left + right - width) / 2, 0.76 * RULER, FAINT);
        pauseFreeFrom = (left + right + width) / 2 + 8;
        continue;
      }
      for (let time = Math.ceil(from / step) * step; time < to; time += step) {
        const [x, text] = [project(time), formatTime(time, step)];
        if (x < tickFreeFrom) continue;
        this.fill("#e2e5ea", x, 3, 1, this.height);
        this.write(text, x + 4, RULER / 4 + 1, FAINT);
        tickFreeFrom = x + this.pen.measureText(text).width + 14;
      }
    }
  }

  /** @param {Run[]} row @param {(time: number) => number} project @returns {void} */
  drawRow(row, project) {
    const { pen, gutter } = this;
    const [top, height, edge] = [this.top(row[0]) + 2, this.rowHeight - 4, gutter + this.width() + 8];
    let [drawnTo, markedTo] = [-Infinity, -Infinity];
    for (let at = firstPast(row, (run) => project(run.end) >= gutter); at < row.length; at++) {
      const run = row[at];
      const lead = Math.max(gutter - 2, project(run.slowCall ?? run.start));
      if (lead > edge) break;
      const left = Math.max(gutter - 2, project(run.start));
      const right = Math.min(edge + 2, Math.max(project(run.end), left + 1.5));
      const isFound = run.steps.some((step) => choice.matches?.has(step) ?? true);
      if (run.isCritical && right > markedTo + 1) {
        this.fill(CRITICAL, left, top + height - 1, right - left, 3);
        markedTo = right;
      }
      if (right <= drawnTo + 1 && !(choice.matches && isFound)) continue;
      drawnTo = right;
      pen.globalAlpha = isFound ? 1 : 0.2;
      const { colour } = run.steps.find((step) => step.cause === null) ?? run.steps[0];
      if (run.slowCall !== null) this.fill(colour, lead, top + height / 2 - 1, left - lead, 2);
      this.fill(colour, left, top, right - left, height - 1);
      if (run.steps.length > 1) this.fill(this.hatching, left, top, right - left, height - 1);
      pen.strokeStyle = right - left > 4 ? "#1d253060" : "#1d253018";
      pen.setLineDash(run.measured ? [] : [2, 2]);
      pen.strokeRect(left, top, right - left, height - 1);
      const label = run.steps.length > 1 && right - left < 120 ? `×${run.steps.length}` : run.title;
      if (right - left > 30) this.write(this.fitted(label, right - left - 6), Math.max(left, gutter) + 3, top + height / 2, INK);
    }
    pen.globalAlpha = 1;
    pen.setLineDash([]);
  }

  /** @param {string} text @param {number} room @returns {string} */
  fitted(text, room) {
    let shown = shortened(text, Math.floor(room / 4));
    while (shown.length > 2 && this.pen.measureText(shown).width > room) shown = shortened(shown, [...shown].length - 1);
    return shown;
  }

  /** @param {Run} from @param {Run} to @param {(time: number) => number} project @returns {void} */
  connect(from, to, project) {
    const [x, y, endX, endY] = [project(from.end), this.top(from), project(to.start), this.top(to)];
    const [middle, bend] = [this.rowHeight / 2, Math.max(8, (endX - x) / 2)];
    this.pen.beginPath();
    this.pen.moveTo(x, y + middle);
    this.pen.bezierCurveTo(x + bend, y + middle, endX - bend, endY + middle, endX, endY + middle);
    this.pen.stroke();
  }

  /** @param {(time: number) => number} project @returns {void} */
  drawCriticalPath(project) {
    const path = recording.criticalRuns;
    const first = firstPast(path, (run) => project(runs[run].start) >= this.gutter);
    const last = firstPast(path, (run) => project(runs[run].end) > this.gutter + this.width());
    if (last - first > MOST_CONNECTORS) return;
    this.pen.strokeStyle = `${CRITICAL}70`;
    for (let at = Math.max(1, first); at <= Math.min(last, path.length - 1); at++) {
      this.connect(runs[path[at - 1]], runs[path[at]], project);
    }
  }

  /** @param {Step} step @param {(time: number) => number} project @returns {void} */
  drawChoice(step, project) {
    const { pen } = this;
    const own = step.firstRun();
    /** @param {Run} run @param {number} weight @returns {void} */
    const outline = (run, weight) => {
      const [left, right] = [run.start, run.end].map((time) => Math.min(Math.max(project(time), 0), 1e5));
      pen.lineWidth = weight;
      pen.strokeRect(left - 1, this.top(run) + 1, right - left + 2, this.rowHeight - 3);
    };
    pen.strokeStyle = CHOSEN;
    if (own) {
      const before = new Set(step.before().flatMap((edge) => steps[edge[0]].run ?? []));
      if (own.blocker[0] === "dependency" || own.blocker[0] === "stream") before.add(runs[own.blocker[1][0]]);
      pen.lineWidth = 1.5;
      for (const run of [...before].slice(-MOST_CONNECTORS)) {
        if (run !== own && run.steps[0].cause !== step.index) this.connect(run, own, project);
      }
    }
    for (const run of step.allRuns().slice(0, 4 * MOST_CONNECTORS)) outline(run, run === step.run ? 3 : 1);
    for (const run of choice.other?.allRuns().slice(0, MOST_CONNECTORS) ?? []) outline(run, 3);
    if (step.submitted !== null && step.cause === null) {
      const x = project(step.submitted);
      this.fill(CHOSEN, x, RULER - 4, 1, this.height);
      this.fill(CHOSEN, x, RULER / 2, 66, RULER / 2 - 2);
      this.write("submitted", x + 4, 0.73 * RULER, "white");
    }
  }
}
