// The page of `headrace hotspots`.

const cpu = data.cpu_seconds;
const activities = [
  ["compute", "compute"],
  ["spin", "spin-waiting"],
  ["python", "Python interpreter"],
  ["startup", "start-up"],
];
const libraryColour = colours(["[python]", ...data.libraries.map((library) => library.name)].filter(
  (name) => name !== "[python]" || data.python_functions.length > 0));

function callTree() {
  const neutral = "#d3dae4";
  const root = { name: "all processes", detail: "all processes", value: cpu, colour: neutral, children: [] };
  const nodes = [];
  for (const [parent, frame, value] of data.flame.nodes) {
    const [name, signature, library] = data.flame.frames[frame];
    const colour = library ? libraryColour(library) : neutral;
    nodes.push({ name, detail: `${signature}\n${library}`.trim(), value, colour, children: [] });
    (nodes[parent] ?? root).children.push(nodes.at(-1));
  }
  return root;
}

function libraryLegend() {
  const names = [...(data.python_functions.length > 0 ? ["[python]"] : []), ...data.libraries.map((library) => library.name)];
  return legend([...new Set(names)].slice(0, palette.length).map((name, i) => [palette[i], i < palette.length - 1 ? name : "others"]));
}

function cpuTimeline() {
  // Neighbouring steps are averaged, since a few samples make a noisy bar.
  const merge = Math.ceil(data.timeline.compute.length / 160);
  const step = data.timeline.step_seconds * merge;
  const columns = Array.from({ length: Math.ceil(data.timeline.compute.length / merge) }, (_, i) =>
    activities.map(([key]) => sum(data.timeline[key].slice(i * merge, (i + 1) * merge)) / merge));
  const top = Math.max(data.cores, largest(columns.map(sum)));
  const end = columns.length * step;
  const { node, x, y } = plot(1170, 190,
    { title: "seconds", low: 0, high: end, ticks: ticks(0, end, 12) },
    { title: "cores", low: 0, high: top, ticks: ticks(0, top, 4) });
  columns.forEach((column, i) => {
    let base = 0;
    const describe = () => activities.map(([, name], k) => `${name}: ${column[k].toFixed(2)} cores`).join("\n");
    column.forEach((cores, k) => {
      const box = { x: x(i * step), width: x(step) - x(0), y: y(base + cores), height: y(0) - y(cores) };
      if (cores > 0) node.append(withTip(svg("rect", { ...box, fill: palette[k], "shape-rendering": "crispEdges" }), describe));
      base += cores;
    });
  });
  node.append(svg("line", { class: "limit", x1: x(0), x2: x(end), y1: y(data.cores), y2: y(data.cores), "stroke-dasharray": "4 4" }));
  return node;
}

function coresHistogram() {
  const total = sum(data.busy_cores) || 1;
  const { node, x, y } = plot(570, 200,
    { title: "cores busy", low: -0.5, high: data.cores + 0.5, ticks: ticks(0, data.cores, Math.min(data.cores, 12)) },
    { title: "% of wall time", low: 0, high: 100, ticks: ticks(0, 100, 5) });
  data.busy_cores.forEach((seconds, count) => {
    const share = (100 * seconds) / total;
    const bar = svg("rect", { x: x(count - 0.4), width: x(0.8) - x(0), y: y(share), height: y(0) - y(share), fill: palette[0] });
    node.append(withTip(bar, () => `${count} busy for ${duration(seconds)}, ${percent(seconds, total)}`));
  });
  return node;
}

const finding = ({ title, evidence, advice }) =>
  el("div", { class: "finding" }, el("h3", {}, title), el("p", { class: "quiet" }, evidence), el("p", {}, advice));

const functionColumns = [
  shareColumn("self", (row) => row.self_seconds, cpu),
  shareColumn("total", (row) => row.total_seconds, cpu),
  nameColumn("function", (row) => row.name, (row) => row.signature),
  nameColumn("library", (row) => row.library),
];
const timeColumns = [shareColumn("share", (row) => row.seconds, cpu), numberColumn("time", (row) => row.seconds, duration)];
const spinColumn = numberColumn("spinning", (row) => row.spin_seconds / (row.seconds || 1), (part) => percent(part, 1));
const poolColumns = [
  ...timeColumns,
  spinColumn,
  numberColumn("threads", (pool) => pool.threads),
  numberColumn("busy", (pool) => pool.busy_threads),
  nameColumn("pool", (pool) => pool.name),
];
const threadColumns = [
  ...timeColumns,
  nameColumn("thread", (thread) => `${thread.name} ${thread.tid}`),
  nameColumn("pool", (thread) => thread.pool),
];

header(data.command, [
  ["wall time", duration(data.wall_seconds)],
  ["CPU time", duration(cpu)],
  ["cores busy", `${(cpu / data.wall_seconds).toFixed(2)} of ${data.cores}`],
  [`samples (${data.sampler}, ${data.rate} Hz)`, String(data.samples)],
  ["processes", String(data.processes)],
]);
main.append(
  section("findings", "Findings", data.findings.length > 0 ? null : "None.", data.findings.map(finding)),
  section("timeline", "CPU use", data.notes.join(" "),
    splitBar(activities.map(([key, name]) => ({ name, value: data.activities[key] }))), cpuTimeline()),
  section("flame", "Flame graph", "Callers above what they call. Click to zoom.", flameGraph(callTree()), libraryLegend()),
  section("functions", "Functions", null, table(functionColumns, data.functions)),
);
if (data.python_functions.length > 0) {
  const hint = "Self time includes the native code that a function calls.";
  main.append(section("python", "Python functions", hint, table(functionColumns.slice(0, 3), data.python_functions)));
}
main.append(
  pair(
    section("cores", "Busy cores", null, coresHistogram()),
    section("libraries", "Libraries", null, table([...timeColumns, nameColumn("library", (row) => row.name)], data.libraries, 7)),
  ),
  pair(section("pools", "Thread pools", null, table(poolColumns, data.pools, 7)), section("threads", "Threads", null, table(threadColumns, data.threads, 7))),
);
