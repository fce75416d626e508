// Small helpers for elements, numbers and the pointer. Users' text only ever becomes text nodes.

/** @typedef {Node | string} Content */

/** @template {Element} T @param {string} id @param {new () => T} type @returns {T} */
function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${id}`);
  return found;
}

/** @param {string} tag @param {string} className @param {Content[]} content @returns {HTMLElement} */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

/**
 * @param {string} tag @param {Record<string, string | number>} attributes @param {Content[]} content
 * @returns {SVGElement}
 */
function shape(tag, attributes, ...content) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...content);
  return made;
}

/** @param {Step} step @param {string} [text] @returns {HTMLElement} */
function link(step, text = shortened(step.title, 60)) {
  const button = element("button", "link", text);
  button.addEventListener("click", () => select(step));
  return button;
}

/** @param {string} id @param {() => void} action @returns {void} */
function onPress(id, action) {
  byId(id, HTMLElement).addEventListener("click", action);
}

/** @param {string} text @param {number} most @returns {string} */
function shortened(text, most) {
  const characters = [...text.slice(0, 2 * most + 2)];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/** @param {number} value @returns {string} */
function formatCount(value) {
  return value.toLocaleString("en-US");
}

/** @param {number} value @param {number} factor @param {string[]} units @param {number} digits @returns {string} */
function scaled(value, factor, units, digits) {
  const unit = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(factor) + 1e-9));
  return `${Number((value / factor ** unit).toPrecision(Math.min(digits, 15)))} ${units[unit]}`;
}

/** @param {number} time @param {number} [resolution] The least difference that must show. @returns {string} */
function formatTime(time, resolution = time) {
  const needed = Math.floor(Math.log10(Math.max(time, 1))) - Math.floor(Math.log10(Math.max(resolution, 1))) + 1;
  return scaled(Math.max(time, 0), 1000, ["ns", "µs", "ms", "s"], Math.max(3, needed));
}

/** @param {number} bytes @returns {string} */
function formatBytes(bytes) {
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"], 4);
}

/**
 * Drag to pan, wheel to zoom, and a press without a drag to pick. Points are within the element.
 * @param {HTMLElement} area
 * @param {{pan(dx: number, dy: number): void, zoom(factor: number, x: number, y: number): void,
 *   pick(x: number, y: number, isSecond: boolean, target: EventTarget | null): void}} view
 * @returns {void}
 */
function navigate(area, view) {
  /** @param {MouseEvent} event @returns {[number, number]} */
  const point = (event) => {
    const { left, top } = area.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  /** @type {{last: PointerEvent, target: EventTarget | null, moved: number} | null} */
  let drag = null;
  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    drag = { last: event, target: event.target, moved: 0 };
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    if (!drag) return;
    const [dx, dy] = [event.clientX - drag.last.clientX, event.clientY - drag.last.clientY];
    drag = { ...drag, last: event, moved: drag.moved + Math.hypot(dx, dy) };
    view.pan(dx, dy);
  });
  area.addEventListener("pointerup", (event) => {
    if (drag && drag.moved < 4) view.pick(...point(event), event.shiftKey, drag.target);
    drag = null;
  });
  area.addEventListener("pointercancel", () => (drag = null));
  area.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) view.pan(-pixels * event.deltaX, 0);
    else view.zoom(Math.exp((-pixels * event.deltaY) / 300), ...point(event));
  }, { passive: false });
}
