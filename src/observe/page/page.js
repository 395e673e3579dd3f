"use strict";
// What the reports share. Text reaches the page only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const palette = ["#6ea3f0", "#f08a6e", "#f0c95a", "#7ccba2", "#b99bea", "#6fcfdc", "#ec9cc4", "#b4bcc8"];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const percent = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
const decimal = (value) => (value ? value.toFixed(1) : "–");
function duration(seconds) {
  if (seconds >= 1 || seconds === 0) return `${seconds.toFixed(2)} s`;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} µs`;
}

/** Round numbers from `low` to `high`, about `count` of them. */
function ticks(low, high, count) {
  const rough = (high - low) / count;
  if (!(rough > 0)) return [];
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => +((first + i) * step).toPrecision(12));
}

/** Gives each name a colour. The last of the palette is shared by all that come late. */
function colours(names) {
  const order = [...new Set(names)].slice(0, palette.length - 1);
  return (name) => palette.at(order.indexOf(name));
}

const tip = document.body.appendChild(el("div", { id: "tip", hidden: "" }));
/** Shows `describe(event)` beside the pointer while it is over `node`. */
function withTip(node, describe) {
  node.addEventListener("pointermove", (event) => {
    tip.textContent = describe(event) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
    const below = event.clientY + 18;
    tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
  });
  node.addEventListener("pointerleave", () => (tip.hidden = true));
  return node;
}

function button(label, act, attributes = { class: "control" }) {
  const node = el("button", attributes, label);
  node.addEventListener("click", act);
  return node;
}

function searchBox(label, act) {
  const node = el("input", { class: "control", type: "search", placeholder: label, "aria-label": label });
  node.addEventListener("input", () => act(node.value.toLowerCase()));
  return node;
}

function header(subject, tiles) {
  const tile = ([label, value]) => el("div", { class: "tile" }, el("span", { class: "quiet" }, label), el("b", {}, value));
  main.append(el("h1", {}, document.title), el("p", { class: "subject" }, subject), el("div", { class: "tiles" }, tiles.map(tile)));
}

const section = (id, title, hint, ...content) =>
  el("section", { id }, el("h2", {}, title), hint ? el("p", { class: "quiet" }, hint) : null, ...content);
const pair = (...sections) => el("div", { class: "pair" }, sections);

const legend = (entries) =>
  el("div", { class: "legend" }, entries.map(([colour, label]) => el("span", {}, el("i", { style: `background:${colour}` }), label)));

/** One bar divided among `parts`, each a name and a value in seconds, in the palette's order. */
function splitBar(parts) {
  const total = sum(parts.map((part) => part.value));
  const shown = parts.map((part, i) => ({ ...part, colour: palette[i] })).filter((part) => part.value > 0);
  const label = (part) => `${part.name} ${percent(part.value, total)} (${duration(part.value)})`;
  const piece = (part) => withTip(el("div", { style: `flex:${part.value / total};background:${part.colour}` }), () => label(part));
  return [el("div", { class: "split" }, shown.map(piece)), legend(shown.map((part) => [part.colour, label(part)]))];
}

// A column has a title, a class, the value that it sorts by, and that value as text.
const numberColumn = (title, value, text = String) => ({ title, kind: "number", value, text });
const shareColumn = (title, value, whole) => ({ title, kind: "number meter", value, whole, text: (v) => percent(v, whole) });
const nameColumn = (title, value, detail = value) => ({ title, kind: "name", value, detail, text: String });

/** A table that sorts by any column, at first by the first, and shows `limit` rows until asked. */
function table(columns, rows, limit = 12) {
  const [head, body] = [el("tr"), el("tbody")];
  let [order, query, shown] = [columns[0], "", limit];
  const more = button("Show more", () => draw((shown += 200)));
  function cell(column, row) {
    const value = column.value(row);
    const node = el("td", { class: column.kind }, column.text(value));
    if (column.whole) node.style.setProperty("--part", percent(value, column.whole));
    return column.detail ? withTip(node, () => column.detail(row)) : node;
  }
  function draw() {
    const matches = (row) => !query || columns.some((c) => c.detail?.(row).toLowerCase().includes(query));
    const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b) : b - a);
    const found = rows.filter(matches).sort((a, b) => compare(order.value(a), order.value(b)));
    const heading = (c) =>
      el("th", { class: c.kind, ...(c === order && { "aria-sort": "other" }) }, button(c.title, () => draw((order = c)), {}));
    head.replaceChildren(...columns.map(heading));
    body.replaceChildren(...found.slice(0, shown).map((row) => el("tr", {}, columns.map((c) => cell(c, row)))));
    more.hidden = found.length <= shown;
  }
  draw();
  const search = rows.length > limit ? searchBox("Filter", (text) => draw((query = text))) : null;
  return [el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), body)), search, more];
}

/** Nested bars, widest first. A node has a name, detail, value in seconds, colour and children. */
function flameGraph(root) {
  const [rowHeight, rowsAtFirst] = [20, 26];
  const graph = el("div", { class: "flame" });
  let [path, query, rowsShown] = [[root], "", rowsAtFirst];
  const deeper = button("Show all levels", () => draw((rowsShown = Infinity)));
  function draw() {
    const bars = [];
    let rows = 0;
    function add(trail, left, width) {
      const node = trail.at(-1);
      const style = `left:${100 * left}%;width:${100 * width}%;top:${rowHeight * (trail.length - 1)}px;background:${node.colour}`;
      const bar = el("div", { style }, width > 0.02 ? node.name : null);
      bar.classList.toggle("dim", !node.detail.toLowerCase().includes(query));
      bar.addEventListener("click", () => draw((path = trail)));
      bars.push(withTip(bar, () => `${node.detail}\n${duration(node.value)}, ${percent(node.value, root.value)}`));
      rows = Math.max(rows, trail.length);
    }
    function descend(trail, left) {
      for (const child of trail.at(-1).children.sort((a, b) => b.value - a.value)) {
        const width = child.value / path.at(-1).value;
        if (!(width >= 0.001)) break;
        add([...trail, child], left, width);
        descend([...trail, child], left);
        left += width;
      }
    }
    path.forEach((_, i) => add(path.slice(0, i + 1), 0, 1));
    descend(path, 0);
    graph.replaceChildren(...bars);
    const visible = Math.min(rows, rowsShown + path.length - 1);
    graph.style.height = `${rowHeight * visible}px`;
    deeper.hidden = visible === rows;
  }
  draw();
  return [graph, searchBox("Highlight", (text) => draw((query = text))), deeper];
}

/** A plot with axes. An axis has a title, ends `low` and `high`, ticks, and perhaps `log`. */
function plot(width, height, xAxis, yAxis) {
  const margin = { left: 50, right: 14, top: 10, bottom: 36 };
  const scale = (axis, from, to) => (value) => {
    const f = axis.log ? Math.log : Number;
    return from + ((to - from) * (f(value) - f(axis.low))) / (f(axis.high) - f(axis.low));
  };
  const [right, bottom] = [width - margin.right, height - margin.bottom];
  const [x, y] = [scale(xAxis, margin.left, right), scale(yAxis, bottom, margin.top)];
  const text = (attributes, label) => svg("text", { "text-anchor": "middle", ...attributes }, String(label));
  const node = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.title} against ${xAxis.title}` },
    yAxis.ticks.map((t) => svg("line", { class: "grid", x1: margin.left, x2: right, y1: y(t), y2: y(t) })),
    yAxis.ticks.map((t) => text({ x: margin.left - 6, y: y(t) + 4, "text-anchor": "end" }, t)),
    xAxis.ticks.map((t) => text({ x: x(t), y: bottom + 15 }, t)),
    text({ x: (margin.left + right) / 2, y: height - 4 }, xAxis.title),
    text({ transform: `translate(11 ${(margin.top + bottom) / 2}) rotate(-90)` }, yAxis.title),
  );
  return { node, x, y };
}
