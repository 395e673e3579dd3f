// Draws the server's models with the functions of observe/page/page.js, and again every second.

const latency = (seconds) => (seconds > 0 ? duration(seconds) : "–");
const whole = (number) => Math.round(number).toLocaleString("en");

/** A table with a fixed order, which can be drawn again without losing a choice of the reader's. */
function plainTable(titles, rows) {
  const head = el("tr", {}, titles.map((title) => el("th", { class: "quiet" }, title)));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell) => (cell instanceof Node ? cell : el("td", {}, cell)))));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

function layerTable(layers) {
  if (layers.length === 0) return el("p", { class: "quiet" }, "Time by layer appears with the first request.");
  const total = sum(layers.map((layer) => layer.seconds));
  const row = ({ name, seconds }) => [
    el("td", { class: "name", title: name }, name),
    el("td", { class: "number" }, duration(seconds)),
    el("td", { class: "number meter", style: `--part:${percent(seconds, total)}` }, percent(seconds, total)),
  ];
  const slowest = layers.sort((a, b) => b.seconds - a.seconds).slice(0, 12);
  const title = layers.length > slowest.length ? `Slowest ${slowest.length} of ${layers.length} layers` : "Layer";
  return plainTable([title, "Per call", "Share"], slowest.map(row));
}

function signatureView(version, signature) {
  const title = el("h3", { style: "margin-top:16px" }, `${signature.name} (version ${version.version})`);
  if (signature.problem) return el("div", { class: "signature" }, title, el("p", { class: "finding" }, signature.problem));
  const rows = (role, specs) => specs.map((spec) => [role, spec.name, spec.dtype, spec.shape]);
  const tensors = plainTable(["", "Name", "Type", "Shape"], [...rows("input", signature.inputs), ...rows("output", signature.outputs)]);
  const batching = signature.is_batched ? "Waiting requests are joined into batches." : "Requests run one by one.";
  return el("div", { class: "signature" }, title, el("p", { class: "quiet" }, batching),
    pair(tensors, el("div", { class: "layers" }, layerTable(signature.layers))));
}

function modelView(model) {
  const tile = ([label, value]) => el("div", { class: "tile" }, el("span", { class: "quiet" }, label), el("b", {}, value));
  const tiles = [
    ["Requests a second", model.requests_per_second < 10 ? model.requests_per_second.toFixed(1) : whole(model.requests_per_second)],
    ["Median", latency(model.latency_seconds.p50)],
    ["90th percentile", latency(model.latency_seconds.p90)],
    ["99th percentile", latency(model.latency_seconds.p99)],
    ["Requests", whole(model.requests)],
    ["Failures", whole(model.failures)],
  ];
  const versionRow = (v) => [v.version, v.state, v.labels.join(", "), el("td", { class: "prose" }, v.error)];
  const shown = model.versions.filter((version, i) => i < 5 || version.state !== "END");
  return el("section", { class: "model" }, el("h2", { style: "margin-bottom:10px" }, model.name),
    el("div", { class: "tiles" }, tiles.map(tile)),
    plainTable(["Version", "State", "Labels", "Error"], shown.map(versionRow)),
    model.versions.flatMap((version) => version.signatures.map((signature) => signatureView(version, signature))));
}

const usualNote = "Rates are over ten seconds, and percentiles over a minute. Layers are timed in about one call a second.";
const note = el("p", { class: "quiet", id: "note" }, usualNote);
const models = el("div", {}, data.models.map(modelView));
main.append(el("h1", {}, document.title), note, models);

async function refresh() {
  try {
    const latest = await (await fetch("status.json", { cache: "no-store" })).json();
    // Drawing again would take away text that the reader has selected.
    if (getSelection().isCollapsed) models.replaceChildren(...latest.models.map(modelView));
    note.textContent = usualNote;
  } catch {
    note.textContent = "The server does not answer. These are its last figures.";
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
