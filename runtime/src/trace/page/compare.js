// Why two steps did not run at the same time.

/** A shortest chain of edges from one step to another, if there is one. @param {Step} from @param {Step} to @returns {EdgeRow[] | null} */
function chain(from, to) {
  const outgoing = new Map(bySteps(recording.edges, 0));
  /** @type {Map<Step, EdgeRow | null>} Each step that has been reached, and by which edge. */
  const reached = new Map([[from, null]]);
  for (const step of reached.keys()) {
    if (step === to) break;
    for (const edge of outgoing.get(step) ?? []) if (!reached.has(steps[edge[1]])) reached.set(steps[edge[1]], edge);
  }
  const edges = [];
  for (let edge = reached.get(to); edge; edge = reached.get(steps[edge[0]])) edges.push(edge);
  return reached.has(to) ? edges.reverse() : null;
}

/** Of two steps that do not depend on each other. @param {Step} one @param {Step} other @returns {Content[]} */
function whyApart(one, other) {
  const [a, b] = [one.firstRun(), other.firstRun()];
  if (!a || !b) return ["One of them ran nothing."];
  if (a === b) return [`They share a ${a.batch}, so the device may have run them together.`];
  const [first, second, later] = a.start <= b.start ? [a, b, other] : [b, a, one];
  const { title, device } = recording.lanes[a.lane];
  if (a.lane === b.lane && device !== null) return [`Both were on ${title}, so only stream order kept them apart.`];
  if (!a.measured || !b.measured) return ["They were free to overlap; their times were not measured."];
  const together = Math.min(a.end, b.end) - second.start;
  if (together > 0) return [`They did overlap, for ${formatTime(together)}.`];
  return [link(later), ` began ${formatTime(second.start - first.end)} after the other had ended. `, ...blame(later, second), lag(second)];
}

/** @param {Step} one @param {Step} other @returns {Content[]} */
function describePair(one, other) {
  const edges = chain(one, other) ?? chain(other, one);
  const verdict = edges
    ? [link(steps[edges[edges.length - 1][1]]), " depends on ", link(steps[edges[0][0]]), ", so it must come later."]
    : ["Neither depends on the other. ", ...whyApart(one, other)];
  return [
    element("h2", "", `Did ${shortened(one.title, 30)} and ${shortened(other.title, 30)} overlap?`),
    element("p", "why", ...verdict),
    ...section("The chain", edges ?? [], (edge) => [link(steps[edge[1]]), " follows ", link(steps[edge[0]]), `: ${reason(edge)}`]),
  ];
}
