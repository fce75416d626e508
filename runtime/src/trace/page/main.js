// The summary and the search, and the selection that ties the views together.

/** @type {Record<string, string>} */
const SHARE_COLOURS = { kernels: "#4a90d9", copies: "#4caf6a", "runtime and driver": "#e0a100", "your program": "#b7bec8" };

/** @returns {HTMLElement[]} */
function criticalShares() {
  const total = recording.shares.reduce((sum, [, time]) => sum + time, 0);
  if (total === 0) return [];
  const [bar, legend] = [element("div", "shares"), element("div", "legend")];
  for (const [name, time] of recording.shares) {
    const [part, key] = [element("i", ""), element("i", "key square")];
    part.style.flex = String(time / total);
    part.style.background = key.style.background = SHARE_COLOURS[name] ?? "#9b7fd9";
    bar.append(part);
    legend.append(element("span", "", key, `${name} ${formatTime(time)}`));
  }
  return [element("div", "figure wide", "Critical path", element("b", "", formatTime(total)), bar, legend)];
}

/** What each colour stands for, unless that is many things. @returns {HTMLElement[]} */
function colourKeys() {
  /** @type {Map<string, Set<string>>} */
  const names = new Map();
  for (const { kind, title, colour, run, error, bytes } of steps) {
    const known = names.get(colour) ?? new Set();
    if (!run || error !== null || recording.lanes[run.lane].isProgram || known.size > 2) continue;
    names.set(colour, known.add(bytes > 0 ? kind : title.replace(/^part of /, "").replace(/\d+/g, "#")));
  }
  return [...names].filter(([, known]) => known.size <= 2).map(([colour, known]) => {
    const key = element("i", "key square");
    key.style.background = colour;
    return element("span", "", key, [...known].map((name) => shortened(name, 18)).join(", "));
  });
}

/** @returns {void} */
function showSummary() {
  document.title = `${recording.program ?? "A run"} · anabranch`;
  byId("program", HTMLElement).textContent = recording.program;
  const devices = recording.devices.map((name, index, all) => (all.length > 1 ? `device ${index}: ${name}` : name));
  byId("devices", HTMLElement).textContent = `recorded by anabranch on ${devices.join(" · ")}`;
  byId("colours", HTMLElement).prepend(...colourKeys());
  const figures = recording.figures.map(([heading, figure, meaning]) =>
    element("div", "figure", heading, element("b", "", figure), element("p", "faint", meaning)));
  byId("figures", HTMLElement).append(...figures, ...criticalShares());
  byId("findings", HTMLElement).append(
    ...(recording.dropped === null ? [] : [element("li", "", recording.dropped)]),
    ...recording.findings.map(([text, step]) => element("li", "", text, link(steps[step], "Show"))));
}

/** @param {Step | null} step @param {Timeline | GraphView} [origin] It stays where it is.
 *   @param {boolean} isSecond Whether to compare it with the chosen step. @returns {void} */
function select(step, origin, isSecond = false) {
  [choice.step, choice.other] = isSecond && choice.step && choice.step !== step ? [choice.step, step] : [step, null];
  for (const view of [timeline, graph]) {
    view.redraw();
    if (view !== origin && !choice.other) view.reveal();
  }
  showDetails();
  history.replaceState(null, "", choice.step ? `#${choice.step.index}` : "#");
}

/** @returns {void} */
function listenToSearch() {
  const [input, status] = [byId("search", HTMLInputElement), byId("matches", HTMLElement)];
  /** @type {Step[]} */
  let found = [];
  let position = -1;
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase();
    const hits = texts.map((text) => text.toLowerCase().includes(wanted));
    found = steps.filter((_, index) => {
      const [[title, , source], accessors] = recording.steps[index];
      return wanted !== "" && (hits[title] || hits[source] || accessors.some(([buffer]) => hits[buffer]));
    });
    [choice.matches, position] = [wanted ? new Set(found) : null, -1];
    status.textContent = wanted ? `${formatCount(found.length)} found` : "";
    timeline.redraw();
    graph.redraw();
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || found.length === 0) return;
    position = (event.shiftKey ? Math.max(position, 0) - 1 + found.length : position + 1) % found.length;
    status.textContent = `${formatCount(position + 1)} of ${formatCount(found.length)}`;
    select(found[position]);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") select(null);
    if (event.key !== "/" || event.target === input) return;
    event.preventDefault();
    input.focus();
  });
}

/** An address that ends in `#12` shows the step with that number. @returns {void} */
function followAddress() {
  select(steps[Number.parseInt(location.hash.slice(1))] ?? null);
}

showSummary();
const timeline = new Timeline();
const graph = new GraphView();
listenToSearch();
followAddress();
addEventListener("hashchange", followAddress);
