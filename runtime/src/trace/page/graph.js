// The graph pane: the picture of all tasks that the runtime laid out, or one step with its neighbours.

const MOST_NEIGHBOURS = 5;
/** Below this scale the boxes cannot be read. */
const READABLE_SCALE = 0.75;

/** @typedef {{x: number, y: number, width: number, height: number}} Area */

class GraphView {
  constructor() {
    this.pane = byId("graph", HTMLElement);
    this.overview = GraphView.parse(recording.picture);
    const { x, y, width, height } = this.overview?.viewBox.baseVal ?? new DOMRect();
    this.overviewArea = { x, y, width, height };
    /** @type {SVGGraphicsElement[]} */
    this.boxes = [...(this.overview?.querySelectorAll("g") ?? [])].filter((group) => group.matches(".box"));
    this.arrows = [...(this.overview?.querySelectorAll(".arrow") ?? [])];
    /** @type {Step[][]} The tasks of each box. */
    this.members = this.boxes.map(() => []);
    for (const step of steps) if (step.box !== null && step.cause === null) this.members[step.box]?.push(step);
    this.boxes.forEach((box, index) => {
      const [first] = this.members[index];
      box.append(shape("title", {}, `${first.title}\n${first.source}`));
    });
    this.markCriticalPath();

    /** @type {SVGElement | null} */
    this.picture = null;
    /** @type {Area} */
    this.area = this.overviewArea;
    /** The point of the picture that is in the middle of the pane. */
    this.centre = { x: 0, y: 0 };
    this.scale = 1;
    this.showsOverview = true;

    navigate(this.pane, this);
    new ResizeObserver(() => this.place()).observe(this.pane);
    onPress("graph-fit", () => this.fit());
    onPress("graph-in", () => this.zoom(1.5, this.pane.clientWidth / 2, this.pane.clientHeight / 2));
    onPress("graph-out", () => this.zoom(1 / 1.5, this.pane.clientWidth / 2, this.pane.clientHeight / 2));
    onPress("show-tasks", () => this.show(true));
    onPress("show-neighbours", () => this.show(false));
    this.show(this.overview !== null);
  }

  /** @param {string | null} source @returns {SVGSVGElement | null} */
  static parse(source) {
    const parsed = source === null ? null : new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
    return parsed instanceof SVGSVGElement ? document.importNode(parsed, true) : null;
  }

  /** @returns {void} */
  markCriticalPath() {
    const path = recording.criticalSteps.flatMap((step) => steps[step].box ?? []);
    const taken = new Set(path.slice(1).map((box, index) => `${path[index]} ${box}`));
    for (const box of new Set(path)) this.boxes[box]?.classList.add("critical");
    for (const arrow of this.arrows) arrow.classList.toggle("critical", taken.has(arrow.getAttribute("data-ends") ?? ""));
  }

  /** @param {boolean} showsOverview @returns {void} */
  show(showsOverview) {
    this.showsOverview = showsOverview;
    byId("show-tasks", HTMLElement).ariaPressed = String(showsOverview);
    byId("show-neighbours", HTMLElement).ariaPressed = String(!showsOverview);
    const neighbours = !showsOverview && choice.step ? neighbourhood(choice.step) : null;
    [this.picture, this.area] = neighbours ?? [showsOverview ? this.overview : null, this.overviewArea];
    const excuse = showsOverview ? "There are too many different tasks to draw at once." : "Select a task to see its neighbours.";
    this.pane.replaceChildren(this.picture ?? element("p", "faint", excuse));
    this.fit();
    if (showsOverview) this.reveal();
  }

  /** @returns {void} */
  fit() {
    const { x, y, width, height } = this.area;
    this.scale = Math.min(this.pane.clientWidth / width, this.pane.clientHeight / height, 1.25);
    this.centre = { x: x + width / 2, y: y + height / 2 };
    this.place();
  }

  /** @returns {void} */
  place() {
    const [width, height] = [this.pane.clientWidth / this.scale, this.pane.clientHeight / this.scale];
    this.picture?.setAttribute("viewBox", `${this.centre.x - width / 2} ${this.centre.y - height / 2} ${width} ${height}`);
  }

  /** @param {number} dx @param {number} dy @returns {void} */
  pan(dx, dy) {
    this.centre = { x: this.centre.x - dx / this.scale, y: this.centre.y - dy / this.scale };
    this.place();
  }

  /** @param {number} factor @param {number} x @param {number} y @returns {void} */
  zoom(factor, x, y) {
    const [dx, dy] = [x - this.pane.clientWidth / 2, y - this.pane.clientHeight / 2];
    this.pan(-dx, -dy);
    this.scale = Math.min(Math.max(this.scale * factor, 0.005), 5);
    this.pan(dx, dy);
  }

  /** @param {number} _x @param {number} _y @param {boolean} isSecond @param {EventTarget | null} target @returns {void} */
  pick(_x, _y, isSecond, target) {
    const box = target instanceof Element ? target.closest(".box") : null;
    if (!box) return;
    if (!this.showsOverview) return select(steps[Number(box.getAttribute("data-step"))], this, isSecond);
    const members = this.members[Number(box.getAttribute("data-box"))];
    select(members.find((step) => choice.matches?.has(step)) ?? members[0], this, isSecond);
  }

  /** @returns {void} */
  redraw() {
    if (!this.showsOverview) return this.show(false);
    const chosen = choice.step?.box ?? -1;
    this.boxes.forEach((box, index) => {
      box.classList.toggle("chosen", index === chosen || index === choice.other?.box);
      box.classList.toggle("unmatched", !this.members[index].some((step) => choice.matches?.has(step) ?? true));
    });
    for (const arrow of this.arrows) {
      arrow.classList.toggle("chosen", (arrow.getAttribute("data-ends") ?? "").split(" ").includes(String(chosen)));
    }
  }

  /** Brings the chosen step's box into view. @returns {void} */
  reveal() {
    if (!this.showsOverview) return;
    this.redraw();
    const box = this.boxes[choice.step?.box ?? -1];
    if (!box) return;
    const [seen, pane] = [box.getBoundingClientRect(), this.pane.getBoundingClientRect()];
    const isInside = seen.left >= pane.left && seen.right <= pane.right && seen.top >= pane.top && seen.bottom <= pane.bottom;
    if (isInside && this.scale >= 0.8 * READABLE_SCALE) return;
    const { x, y, width, height } = box.getBBox();
    [this.centre, this.scale] = [{ x: x + width / 2, y: y + height / 2 }, Math.max(this.scale, READABLE_SCALE)];
    this.place();
  }
}

/** A step between what it follows and what follows it. @param {Step} chosen @returns {[SVGElement, Area]} */
function neighbourhood(chosen) {
  const [width, height, pitch, rise] = [168, 40, 180, 112];
  /** @param {Step} step @param {number} x @param {number} y @returns {SVGElement} */
  const box = (step, x, y) => {
    const marks = `box${step.isCritical ? " critical" : ""}${step === chosen ? " chosen" : ""}`;
    const lane = step.run ? recording.lanes[step.run.lane].title : step.kind;
    return shape("g", { class: marks, "data-step": step.index },
      shape("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 6, fill: step.colour, stroke: FAINT }),
      shape("text", { x, y: y - 3, "font-weight": "bold" }, shortened(step.title, 23)),
      shape("text", { x, y: y + 12 }, lane));
  };
  const head = shape("marker", { id: "head", orient: "auto", markerWidth: 8, markerHeight: 7, refX: 8, refY: 3.5 },
    shape("path", { d: "M0,0L8,3.5L0,7z", fill: FAINT }));
  const picture = shape("svg", { "font-size": 11, "text-anchor": "middle" }, head, box(chosen, 0, 0));
  let widest = 1;
  for (const side of [-1, 1]) {
    const all = side < 0 ? bySteps(chosen.before(), 0).reverse() : bySteps(chosen.after(), 1);
    const shown = all.slice(0, MOST_NEIGHBOURS);
    widest = Math.max(widest, shown.length);
    shown.forEach(([step, [[, , kind, buffer, range]]], index) => {
      const x = (index - (shown.length - 1) / 2) * pitch;
      const ends = [`${x},${side * (rise - height / 2)}`, `${x / 8},${(side * height) / 2}`];
      const colour = ["darkslategray", "chocolate", "chocolate", "steelblue", "darkslategray"][kind];
      const label = shortened(`${EDGE_KINDS[kind]} ${texts[buffer]}${texts[range]}`, 28);
      picture.append(
        shape("path", { d: `M${(side < 0 ? ends : ends.reverse()).join("L")}`, stroke: colour, "marker-end": "url(#head)" }),
        shape("text", { x, y: side * (rise - 34) + 4, fill: colour, stroke: "white", "stroke-width": 4, "paint-order": "stroke" }, label),
        box(step, x, side * rise));
    });
    const more = all.length - shown.length;
    if (more > 0) picture.append(shape("text", { y: side * (rise + 32) + 4, fill: FAINT }, `and ${formatCount(more)} more`));
  }
  return [picture, { x: (-widest * pitch) / 2, y: -rise - 44, width: widest * pitch, height: 2 * rise + 88 }];
}
