// The pieces that the page is made of. A string only ever becomes a text node, never markup.

export const NONE = "–";
export const byId = (id) => document.getElementById(id);

// Control characters, and those that reorder a line, are spelled out.
export const printable = (text) =>
  text.replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const nodes = (children) =>
  children.flat(Infinity).filter((it) => it != null && it !== false)
    .map((it) => (it instanceof Node ? it : printable(String(it))));

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...nodes(children));
  return node;
}

// A button that has the keyboard's focus keeps it through a redraw.
export function fill(id, ...children) {
  const buttons = () => [...byId(id).querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  byId(id).replaceChildren(...nodes(children));
  buttons()[focused]?.focus({ preventScroll: true });
}

export const span = (className, ...children) => element("span", { className }, ...children);

// Cut to its column, with the whole of it on hovering.
export const name = (text, more = []) =>
  element("bdi", { className: "name", title: [text, ...more].map(printable).join("\n") }, text || NONE);

// Pods' names differ at the end, so it is the start that is cut.
export const podName = (text, more) =>
  element("span", { className: "name tail", title: name(text, more).title }, element("bdi", { dir: "ltr" }, text || NONE));

export const number = (value, digits = 0) =>
  value?.toLocaleString("en", { maximumFractionDigits: digits }) ?? NONE;

export const percent = (share) => (share == null ? NONE : `${(share * 100).toFixed(1)}%`);

export function period(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.001) return `${number(seconds * 1e6)} µs`;
  if (seconds < 1) return `${number(seconds * 1e3)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${number(seconds / 60)} min`;
}

export function bar(share) {
  const filled = span("");
  filled.style.width = `${100 * Math.min(1, Math.max(0, share || 0))}%`;
  return span("bar", filled);
}

export function chart(values, top) {
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach((pair) => node.setAttribute(...pair));
    return node;
  };
  const line = values.length === 1 ? [...values, ...values] : values;
  const end = Math.max(1, line.length - 1);
  const points = line.map((it, index) => `${index},${1 - it / (top || 1)}`).join(" ");
  const svg = shape("svg", { viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none" });
  svg.append(shape("polygon", { points: `0,1 ${points} ${end},1` }), shape("polyline", { points }));
  return svg;
}

// A column is { title, cell, figure?, hint?, order? }.
export function table(columns, rows, ifEmpty) {
  if (rows.length === 0) return element("p", { className: "quiet" }, ifEmpty);
  const className = (column) => (column.figure ? "figure" : "");
  const head = (it) =>
    element("th", { className: className(it), title: it.hint ?? "", ariaSort: it.order ?? null }, it.title);
  const line = (row) =>
    element("tr", {}, columns.map((it) => element("td", { className: className(it) }, it.cell(row))));
  return element("table", {}, element("thead", {}, element("tr", {}, columns.map(head))), element("tbody", {}, rows.map(line)));
}
