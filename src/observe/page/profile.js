// The page of `headrace profile`.

const kernelSeconds = data.seconds.kernels;
const opOf = (kernel) => kernel.nodes[0]?.op ?? kernel.kind;
const opColour = colours(data.ops.map((op) => op.name));
const opLegend = () =>
  legend(data.ops.slice(0, palette.length).map((op, i) => [palette[i], i < palette.length - 1 ? op.name : "others"]));

function describeKernel(kernel) {
  const shapes = kernel.shapes.map((shape) => `[${shape.join(", ")}]`).join(" × ");
  const nodes = kernel.nodes.slice(0, 8).map((node) => node.name);
  if (kernel.nodes.length > nodes.length) nodes.push(`and ${kernel.nodes.length - nodes.length} more`);
  return [`${kernel.ops}, ${kernel.dtype} ${shapes}`, ...nodes].join("\n");
}

/** The name scopes as a tree with the kernels as leaves. A scope with one child is joined to it. */
function layerTree() {
  const scope = (name, detail) => ({ name, detail, value: 0, colour: "#d3dae4", children: [], scopes: new Map() });
  const root = scope("all kernels", "all kernels");
  for (const kernel of data.kernels) {
    let node = root;
    root.value += kernel.seconds;
    for (const name of kernel.layer.split("/")) {
      if (!node.scopes.has(name)) {
        node.scopes.set(name, scope(name, node === root ? name : `${node.detail}/${name}`));
        node.children.push(node.scopes.get(name));
      }
      node = node.scopes.get(name);
      node.value += kernel.seconds;
    }
    const colour = opColour(opOf(kernel));
    node.children.push({ name: kernel.ops, detail: describeKernel(kernel), value: kernel.seconds, colour, children: [] });
  }
  function join(node) {
    node.children = node.children.map(join);
    const [only] = node.children;
    if (node === root || node.children.length > 1 || !only?.scopes) return node;
    return { ...only, name: `${node.name}/${only.name}` };
  }
  return join(root);
}

function roofline() {
  const { gflops_per_second: peak, gbytes_per_second: bandwidth } = data.machine;
  const kernels = data.kernels.filter((kernel) => kernel.gflops_per_second > 0 && kernel.bytes > 0);
  const intensity = (kernel) => kernel.flops / kernel.bytes;
  function axis(title, values) {
    const powers = values.map(Math.log10);
    const high = Math.ceil(largest(powers) + 0.05);
    const low = Math.max(-Math.ceil(largest(powers.map((p) => -p)) + 0.05), high - 5);
    const marks = Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`));
    return { title, log: true, low: marks[0], high: marks.at(-1), ticks: marks };
  }
  const ridge = peak / bandwidth;
  const across = axis("operations per byte", [ridge, ...kernels.map(intensity)]);
  const up = axis("GFLOP/s", [peak, ...kernels.map((kernel) => kernel.gflops_per_second)]);
  const { node, x, y } = plot(570, 330, across, up);
  const start = Math.max(across.low, up.low / bandwidth);
  const corners = [[start, start * bandwidth], [ridge, peak], [across.high, peak]];
  const slope = (Math.atan2(y(peak) - y(start * bandwidth), x(ridge) - x(start)) * 180) / Math.PI;
  const slopeLabel = { transform: `translate(${x(ridge)} ${y(peak)}) rotate(${slope})`, x: -24, y: -6, "text-anchor": "end" };
  node.append(
    svg("polyline", { class: "limit", points: corners.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
    svg("text", { x: x(ridge), y: y(peak) - 6 }, `${peak.toFixed(0)} GFLOP/s`),
    svg("text", slopeLabel, `${bandwidth.toFixed(0)} GB/s`),
  );
  for (const kernel of kernels) {
    const dot = svg("circle", {
      cx: x(Math.max(intensity(kernel), across.low)),
      cy: y(Math.max(kernel.gflops_per_second, up.low)),
      r: 3 + 16 * Math.sqrt(kernel.seconds / kernelSeconds),
      fill: opColour(opOf(kernel)),
      "fill-opacity": 0.8,
      stroke: "var(--card)",
    });
    const rates = `${decimal(kernel.gflops_per_second)} GFLOP/s, ${percent(kernel.share_of_limit, 1)} of the ${kernel.limit} limit`;
    node.append(withTip(dot, () => `${describeKernel(kernel)}\n${rates}`));
  }
  return node;
}

/** Rows of bars: each calling thread's calls and steps, and each thread's share of the work. */
function timelineRows() {
  const { events, phases, threads } = data.timeline;
  const kinds = ["calls", "steps", "work"];
  const rows = Array.from({ length: threads * kinds.length }, (_, i) => ({
    label: `thread ${Math.floor(i / kinds.length)} ${kinds[i % kinds.length]}`,
    bars: [],
  }));
  for (let i = 0; i < events.length; i += 5) {
    const [kind, thread, subject, begin, length] = events.slice(i, i + 5);
    const kernel = kind === 0 ? null : data.kernels[subject];
    const name = kernel ? kernel.ops : phases[subject];
    const part = data.parts.findIndex((p) => p.name === name);
    const colour = kernel ? opColour(opOf(kernel)) : palette.at(part);
    rows[thread * kinds.length + kind].bars.push({ name, kernel, colour, begin: begin * 1e-6, end: (begin + length) * 1e-6 });
  }
  return rows.filter((row) => row.bars.length > 0);
}

function timeline() {
  const [labelWidth, rowHeight, axisHeight] = [112, 22, 18];
  const rows = timelineRows();
  const height = axisHeight + rows.length * rowHeight;
  const canvas = el("canvas", { style: `height:${height}px`, role: "img", "aria-label": "timeline" });
  const whole = { begin: 0, end: largest(rows.map((row) => largest(row.bars.map((bar) => bar.end)))) };
  const calls = rows.flatMap((row) => row.bars).filter((bar) => !bar.kernel && bar.name === "call");
  calls.sort((a, b) => a.end - a.begin - (b.end - b.begin));
  const typicalCall = calls[(calls.length - 1) >> 1] ?? whole;
  let view = typicalCall;
  const perSecond = () => (canvas.clientWidth - labelWidth) / (view.end - view.begin);
  const timeAt = (offset) => view.begin + (offset - labelWidth) / perSecond();

  function draw() {
    const width = canvas.clientWidth;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    const quiet = getComputedStyle(canvas).getPropertyValue("--quiet");
    const scale = perSecond();
    const x = (time) => labelWidth + (Math.min(Math.max(time, view.begin), view.end) - view.begin) * scale;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.fillStyle = quiet;
    for (const time of ticks(view.begin * 1e3, view.end * 1e3, 8)) {
      pen.fillRect(x(time / 1e3), 2, 1, axisHeight - 4);
      if (x(time / 1e3) < width - 60) pen.fillText(`${time} ms`, x(time / 1e3) + 4, 11);
    }
    rows.forEach((row, i) => {
      const top = axisHeight + i * rowHeight;
      pen.fillStyle = quiet;
      pen.fillText(row.label, 0, top + 14);
      for (const bar of row.bars) {
        if (bar.end < view.begin || bar.begin > view.end) continue;
        const [left, length] = [x(bar.begin), x(bar.end) - x(bar.begin)];
        pen.fillStyle = bar.colour;
        pen.fillRect(left, top, length > 3 ? length - 0.7 : Math.max(length, 0.3), rowHeight - 3);
        pen.fillStyle = "#14181f";
        if (length > 30) pen.fillText(bar.name.slice(0, length / 7.5), left + 4, top + 14);
      }
    });
  }
  function show(begin, length) {
    length = Math.min(Math.max(length, 1e-6), whole.end);
    begin = Math.min(Math.max(begin, 0), whole.end - length);
    view = { begin, end: begin + length };
    draw();
  }
  const zoom = (factor, around) => show(around - (around - view.begin) * factor, (view.end - view.begin) * factor);
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 400), timeAt(event.offsetX));
  });
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) show(view.begin - event.movementX / perSecond(), view.end - view.begin);
  });
  withTip(canvas, (event) => {
    const time = timeAt(event.offsetX);
    const row = rows[Math.floor((event.offsetY - axisHeight) / rowHeight)];
    const bar = row?.bars.findLast((b) => b.begin <= time && time <= b.end);
    return bar && `${bar.kernel ? describeKernel(bar.kernel) : bar.name}\n${duration(bar.end - bar.begin)}`;
  });
  new ResizeObserver(draw).observe(canvas);
  const choose = (label, range) => button(label, () => show(range.begin, range.end - range.begin));
  const zoomIn = button("Zoom in", () => zoom(0.25, (view.begin + view.end) / 2));
  return [canvas, choose("Whole run", whole), choose("Typical call", typicalCall), zoomIn];
}

const seconds = (row) => row.seconds;
const timeColumns = [numberColumn("time", seconds, duration), numberColumn("runs", (row) => row.runs)];
const rateColumns = [
  numberColumn("GFLOP/s", (row) => row.gflops_per_second, decimal),
  numberColumn("GB/s", (row) => row.gbytes_per_second, decimal),
];
const kernelColumns = [
  shareColumn("share", seconds, kernelSeconds),
  numberColumn("per run", (kernel) => kernel.seconds / kernel.runs, duration),
  timeColumns[1],
  ...rateColumns,
  shareColumn("of limit", (kernel) => kernel.share_of_limit, 1),
  numberColumn("threads", (kernel) => kernel.threads, decimal),
  nameColumn("ops", (kernel) => kernel.ops, describeKernel),
  nameColumn("layer", (kernel) => kernel.layer.replace(/^.+?(?=(\/[^/]*){3}$)/, "…"), (kernel) => kernel.layer),
];

const flops = sum(data.kernels.map((kernel) => kernel.gflops_per_second * kernel.seconds));
const { cache_misses: misses, cache_hits: hits, packings } = data.compile;
header(data.title, [
  ["wall time", duration(data.wall_seconds)],
  ["calls", String(data.calls.count)],
  ["kernels, per call", duration(kernelSeconds / Math.max(data.calls.count, 1))],
  ["GFLOP/s in kernels", decimal(flops / kernelSeconds)],
  ["threads", String(data.machine.threads)],
]);
const compiling = `Kernels compiled: ${misses.count}. Taken from the cache: ${hits.count}. Weights packed: ${packings.count}.`;
main.append(section("time", "Wall time", compiling, splitBar(data.parts)));
if (data.outside_parts.length > 0) {
  const paragraph = ({ title, evidence, advice }) =>
    el("div", { class: "finding" }, el("strong", {}, title), el("p", {}, evidence), el("p", { class: "quiet" }, advice));
  main.append(section("outside", "Outside headrace", null, splitBar(data.outside_parts), data.findings.map(paragraph)));
}
if (data.kernels.length > 0) {
  const cut = data.timeline.cut ? " Only the start of the run was kept." : "";
  const groupColumns = (title) => [kernelColumns[0], timeColumns[0], ...rateColumns, nameColumn(title, (row) => row.name)];
  const layerTable = table(groupColumns("layer"), data.layers, 4);
  main.append(
    section("layers", "Layers", "Kernel time by name scope. Click to zoom.", flameGraph(layerTree()), opLegend(), layerTable),
    section("timeline", "Timeline", `Scroll to zoom and drag to move. A gap in a thread's work is idle time.${cut}`, timeline()),
    pair(
      section("roofline", "Roofline", "Kernels against this machine's limits. Data in cache can beat the slope.", roofline()),
      section("ops", "Ops", "A fused kernel counts under its main op.", table(groupColumns("op"), data.ops)),
    ),
    section("kernels", "Kernels", null, table(kernelColumns, data.kernels)),
  );
} else {
  main.append(section("kernels", "Kernels", "No kernel ran on headrace."));
}
if (data.loops.length > 0) {
  const verdict = (loop) => (loop.fused ? "yes" : "no") + (loop.reason && `: ${loop.reason}`);
  const columns = [...timeColumns, nameColumn("loop", (loop) => loop.node), { ...nameColumn("fused", verdict), kind: "prose" }];
  main.append(section("loops", "Loops", null, table(columns, data.loops)));
}
if (data.fallbacks.length > 0) {
  main.append(section("fallbacks", "Run by TensorFlow", null, table([...timeColumns, nameColumn("op", (row) => row.op)], data.fallbacks)));
}
