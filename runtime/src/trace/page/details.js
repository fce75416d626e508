// The panel that explains the chosen step.

const MOST_IN_A_LIST = 12;
const USAGES = ["reads", "reads and writes", "replaces"];

/** How long a run took, and how far that can be trusted. @param {Run} run @returns {string} */
function timing(run) {
  if (!run.measured) return recording.timed ? "had not finished, so it has no times" : "times were not measured";
  const time = formatTime(run.end - run.start);
  return run.steps.length > 1 ? `${time} for all ${formatCount(run.steps.length)} steps; not measured per task` : time;
}

/**
 * @template T @param {string} heading @param {T[]} items @param {(item: T) => Content[]} describe
 * @returns {Content[]}
 */
function section(heading, items, describe) {
  if (items.length === 0) return [];
  const list = element("ul", "");
  /** @param {number} from @param {number} to @returns {void} */
  const extend = (from, to) => {
    list.append(...items.slice(from, to).map((item) => element("li", "", ...describe(item))));
    if (to >= items.length) return;
    const more = element("li", "", element("button", "link", `${formatCount(items.length - to)} more…`));
    more.addEventListener("click", () => {
      more.remove();
      extend(to, to + 10 * MOST_IN_A_LIST);
    });
    list.append(more);
  };
  extend(0, MOST_IN_A_LIST);
  return [element("h3", "", heading), list];
}

/** Why an edge's later step follows its earlier one. @param {EdgeRow} edge @returns {string} */
function reason([from, to, kind, buffer, range]) {
  const data = texts[buffer] + texts[range];
  switch (EDGE_KINDS[kind]) {
    case "RAW": return `read after write (RAW) of ${data}`;
    case "WAR": return `write after read (WAR) of ${data}`;
    case "WAW": return `write after write (WAW) of ${data}`;
    case "order": return "ordered by depends_on, a barrier or an in-order queue";
    case "data":
      if (steps[from].cause === to && !steps[to].run) return "one part of the work";
      return steps[from].bytes > 0 ? "puts the data in place" : steps[to].bytes > 0 ? "a copy follows whatever made its data" : "a part follows what its task follows";
  }
}

/** @param {[Step, EdgeRow[]]} neighbour @returns {Content[]} */
function describeNeighbour([step, edges]) {
  const reasons = [...new Set(edges.map(reason))];
  const more = reasons.length > 3 ? `; and ${formatCount(reasons.length - 3)} more` : "";
  return [link(step), `: ${reasons.slice(0, 3).join("; ")}${more}`];
}

/** @param {Run} run @returns {HTMLElement} */
function linkToRun(run) {
  return link(run.steps[run.steps.length - 1], shortened(run.title, 60));
}

/** What a run waited for last. @param {Step} step @param {Run} run @returns {Content[]} */
function blame(step, run, subject = "It") {
  const { blocker } = run;
  switch (blocker[0]) {
    case "nothing":
      return [`${subject} waited for nothing.`];
    case "submission":
      return [`${subject} waited only for the program to submit ${run.steps.length > 1 ? "the last task of its call" : step.cause === null ? "it" : "the task"}.`];
    case "stream":
      return [`${subject} waited only for stream order: it does not depend on `, linkToRun(runs[blocker[1][0]]),
        runs[blocker[1][0]].lane === run.lane ? ", which was ahead of it on its stream." : ", which its stream had to wait for."];
    case "dependency": {
      const edge = recording.edges[blocker[1][1]];
      const needer = edge[1] === step.index || run !== step.run ? [] : [" That was for ", link(steps[edge[1]]), ", which shares its call."];
      const earlier = steps[edge[0]];
      // What held up its own copy held it up too.
      if (earlier.run && earlier.cause === (step.cause ?? step.index) && earlier.bytes > 0 && !(step.cause !== null && step.bytes > 0)) {
        return [`${subject} waited last for its own `, link(earlier), ". ", ...blame(earlier, earlier.run, "That in turn")];
      }
      return [`${subject} waited last for `, link(earlier), `: ${reason(edge)}.`, ...needer];
    }
  }
}

/** What happened between a run's being ready and its start. @param {Run} run @returns {string} */
function lag(run) {
  if (!run.measured || run.start <= run.ready) return "";
  const started = ` Once free to run, the ${run.steps.length > 1 ? run.batch : run.steps[0].kind} took ${formatTime(run.start - run.ready)} to start`;
  if (run.slowCall !== null) return `${started}: the host spent ${formatTime(run.start - run.slowCall)} in its call, as when a library loads or a graph is built.`;
  const { issued, ready } = run;
  if (issued === null || issued - ready < (run.start - ready) / 2) return `${started}.`;
  const between = runs.filter((other) => other.issued !== null && other.issued > ready && other.issued < issued);
  if (between.some((other) => other.steps[0].kind === "write-back")) return `${started}; meanwhile the runtime wrote data back to make room.`;
  const others = between.length;
  const meanwhile = others > 0 ? `, after ${formatCount(others)} other call${others > 1 ? "s" : ""}` : "";
  return `${started}: the runtime handed it to the device only then${meanwhile}.`;
}

/** @param {Step} step @returns {Content[]} */
function describeRun(step) {
  const { run } = step;
  if (!run) {
    const parts = step.allRuns().filter((part) => part.measured);
    if (parts.length === 0) return [step.inserted.length > 0 ? "Its work was done by what the runtime inserted." : "Nothing ran for it while recording."];
    const span = parts.reduce((end, part) => Math.max(end, part.end), 0) - parts.reduce((start, part) => Math.min(start, part.start), Infinity);
    return [`The runtime did it in ${formatCount(step.inserted.length)} steps, over ${formatTime(span)}.`];
  }
  const within = run.steps.length > 1 ? `, in a ${run.batch}` : "";
  const start = run.measured ? `, from ${formatTime(run.start, run.end - run.start)}` : "";
  return [`On ${recording.lanes[run.lane].title}${within}${start}: `, element("b", "", timing(run)), "."];
}

/** Links to the same task in the rounds before and after. @param {Step} step @returns {Content[]} */
function rounds(step) {
  const all = step.cause === null && step.box !== null ? (graph.members[step.box] ?? []) : [];
  if (all.length < 2) return [];
  const at = all.indexOf(step);
  const links = [[-1, "previous"], [1, "next"]].flatMap(([shift, text]) => {
    const other = all[at + Number(shift)];
    return other ? [" · ", link(other, String(text))] : [];
  });
  return [` · ${formatCount(at + 1)} of ${formatCount(all.length)}`, ...links];
}

/** @param {Step} step @returns {Content[]} */
function describeStep(step) {
  const run = step.firstRun();
  const parts = step.inserted.filter((inserted) => inserted.bytes === 0);
  const earlier = bySteps(step.before(), 0).filter(([other]) => step.run || other.cause !== step.index);
  const waitedFor = earlier.sort(([a], [b]) => (b.run?.end ?? 0) - (a.run?.end ?? 0));
  const ahead = step.run && step.run.previous !== null ? runs[step.run.previous] : null;
  const onlyAhead = ahead && ahead.end > (step.submitted ?? 0) && !waitedFor.some(([other]) => other.run === ahead) ? [ahead] : [];
  const copies = step.inserted.filter((inserted) => inserted.bytes > 0);
  const total = formatBytes(copies.reduce((sum, copy) => sum + copy.bytes, 0));
  const size = step.bytes > 0 ? ` of ${formatBytes(step.bytes)}` : "";
  const origin = step.kind === "write-back" ? ["The runtime inserted it to make room on the device."]
    : step.cause === null ? [] : ["The runtime inserted it for ", link(steps[step.cause]), "."];
  return [
    element("h2", "", step.title, element("span", "tag", step.isCritical ? "on the critical path" : "")),
    element("p", "faint", `${step.kind}${size} · ${step.source}`, ...rounds(step)),
    element("p", "", ...origin),
    element("p", "", ...describeRun(step)),
    ...(step.error === null ? [] : [element("p", "failed", step.error)]),
    ...(run && step.kind !== "wait" ? [element("p", "why", ...(step.run ? blame(step, run) : blame(run.steps[0], run, "Its first step")), lag(run))] : []),
    ...section("Accessors", step.accessors, ([buffer, range, usage, bytes]) =>
      [`${step.cause !== null && step.bytes > 0 && usage === 1 ? "moves" : USAGES[usage]} `, element("b", "", texts[buffer]), `${texts[range]} (${formatBytes(bytes)})`]),
    ...section("Waits for", waitedFor, describeNeighbour),
    ...section("Ahead of it on its stream", onlyAhead, (other) => [linkToRun(other)]),
    ...section(`Copies that it caused (${total})`, copies, (copy) =>
      [link(copy), ` ${formatBytes(copy.bytes)}`, copy.run?.measured ? `, ${timing(copy.run)}` : ""]),
    ...section("Parts that it was cut into", parts, (part) => [link(part), part.run?.measured ? ` ${timing(part.run)}` : ""]),
    ...section("Needed by", bySteps(step.after(), 1), describeNeighbour),
    ...section(`In the same ${step.run?.batch}`, step.run?.steps.filter((other) => other !== step) ?? [], (other) => [link(other)]),
  ];
}

/** @returns {Content[]} */
function describeNothing() {
  const work = runs.filter((run) => run.measured && !recording.lanes[run.lane].isProgram);
  const longest = work.sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, 5);
  return [
    element("h2", "", "Why did this wait?"),
    element("p", "", "Click a bar in the timeline or a box in the graph to see its source line, its data, what it waited for and the copies that it caused. Shift-click a second one to see why the two did not overlap."),
    element("p", "why", "The red chain is the critical path: each link is what the next waited for last. Only shortening it makes the run end sooner."),
    ...section("Longest calls", longest, (run) => [linkToRun(run), ` ${formatTime(run.end - run.start)}`]),
    element("h3", "", "Getting around"),
    element("p", "", "Scroll to zoom, and drag to pan. Double-click the timeline to zoom to one burst of work. In the search, Enter goes to the next match."),
  ];
}

/** @returns {void} */
function showDetails() {
  const panel = byId("details", HTMLElement);
  const { step, other } = choice;
  panel.replaceChildren(...(!step ? describeNothing() : other ? describePair(step, other) : describeStep(step)));
  panel.scrollTop = 0;
}
