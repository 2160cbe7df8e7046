"use strict";
// Draws the report in #data. Its text reaches the page only through append(), never as markup.
const $ = (selector) => document.querySelector(selector);
const { title, roofs, kernels, launches, version } = JSON.parse($("#data").textContent);
const ROW = 34, MOST_DRAWN = 5000;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const rounded = (x) => Number(x.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 4 });
const duration = (ns) => (ns < 1e6 ? `${rounded(ns / 1e3)} µs` : `${rounded(ns / 1e6)} ms`);
const percent = (x) => `${(100 * x).toFixed(x < 0.1 ? 1 : 0)}%`;
const counted = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const chips = (launch) =>
  launch.operations.split(", ").filter(Boolean).map((name) => html("span", {}, name));

// A launch depends on those that wrote its buffers since they were last read, as the parts of a
// concatenation do. A later write to the same address starts a new value.
function link() {
  const values = new Map();
  launches.forEach((launch, position) => {
    Object.assign(launch, { position, sources: new Set(), readers: [] });
    for (const value of launch.reads.map((address) => values.get(address)).filter(Boolean)) {
      value.isRead = true;
      for (const writer of value.writers) launch.sources.add(writer);
    }
    for (const source of launch.sources) source.readers.push(launch);
    for (const address of launch.writes) {
      if (values.get(address)?.isRead !== false) values.set(address, { writers: [], isRead: false });
      values.get(address).writers.push(launch);
    }
  });
}

function addUp() {
  for (const kernel of kernels) Object.assign(kernel, { launches: [], nanoseconds: 0 });
  for (const launch of launches) {
    launch.kernel = kernels[launch.kernel];
    launch.kernel.launches.push(launch);
    launch.kernel.nanoseconds += launch.nanoseconds;
  }
  for (const kernel of kernels) {
    const each = Math.max(kernel.nanoseconds, 1) / kernel.launches.length, roof = roofs[kernel.roof];
    kernel.gflops = kernel.flops / each;
    kernel.gbps = kernel.bytes / each;
    kernel.ofRoof = 1e9 * Math.max(kernel.gflops / roof.flops, kernel.gbps / roof.bandwidth);
  }
  return kernels.reduce((sum, kernel) => sum + kernel.nanoseconds, 0);
}

function selects(element, launch) {
  element.setAttribute("tabindex", 0);
  element.onclick = () => choose(launch);
  element.onkeydown = (event) => event.key === "Enter" && choose(launch);
  return element;
}

function drawRanking(total) {
  for (const kernel of kernels) {
    const [first] = kernel.launches, share = percent(kernel.nanoseconds / (total || 1));
    const rates = [rounded(kernel.gflops), rounded(kernel.gbps), percent(kernel.ofRoof)];
    kernel.row = selects(html("tr", {},
      html("td", {}, html("div", { class: "name" }, kernel.name),
        html("div", { class: "origin" }, first.origins[0] ?? "")),
      html("td", {}, kernel.launches.length),
      html("td", {}, duration(kernel.nanoseconds)),
      html("td", { class: "share", style: `--share: ${share}` }, share),
      rates.map((rate) => html("td", {}, kernel.bytes ? rate : ""))), first);
    $("tbody").append(kernel.row);
  }
}

// Each result takes the nearest free lane, and keeps it until its last reader.
function drawGraph() {
  const drawn = launches.slice(0, MOST_DRAWN), laneEnds = [];
  for (const launch of drawn.filter(({ readers }) => readers.length)) {
    launch.lane = laneEnds.findIndex((end) => end <= launch.position);
    if (launch.lane < 0) launch.lane = laneEnds.length;
    laneEnds[launch.lane] = launch.readers.at(-1).position;
  }
  const gap = Math.min(10, 200 / laneEnds.length), width = gap * laneEnds.length + 12;
  const lines = svg("svg", { width, height: ROW * drawn.length + 6 }), boxes = html("div", {});
  const middle = (launch) => ROW * launch.position + 20;
  for (const launch of drawn) {
    const x = width - 10 - gap * launch.lane;
    const turns = launch.readers.map((reader) => `V${middle(reader) - 11}q0 6 6 6H${width}M${x} ${middle(reader) - 11}`);
    if (turns.length) {
      launch.line = svg("path", { d: `M${width} ${middle(launch) + 5}H${x + 6}q-6 0-6 6${turns.join("")}` });
      lines.append(launch.line);
    }
    launch.box = selects(html("div", { class: "launch" },
      html("span", { class: "name" }, launch.kernel.name),
      html("span", { class: "operations" }, chips(launch)),
      html("span", { class: "origin" }, duration(launch.nanoseconds))), launch);
    boxes.append(launch.box);
  }
  $("#flow").append(lines, boxes);
  if (drawn.length < launches.length)
    $("#graph").append(html("p", { class: "hint" }, `Only the first ${MOST_DRAWN} launches are drawn.`));
}

// A logarithmic scale over whole decades that cover the values.
function decades(values, from, to) {
  const logs = values.map(Math.log10);
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b)) - 0.1);
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b)) + 0.2);
  const scale = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return [scale, Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i))];
}

function drawRoofline(total) {
  const plotted = kernels.filter((kernel) => kernel.flops && kernel.bytes);
  const others = kernels.length - plotted.length;
  if (plotted.length) $("#roofline").append(plot(plotted, total));
  if (others)
    $("#roofline").append(html("p", { class: "hint" },
      `Not drawn: ${counted(others, "kernel", "kernels")} with no counted arithmetic.`));
}

function plot(plotted, total) {
  const LEFT = 76, RIGHT = 690, TOP = 16, BOTTOM = 410, ridge = (roof) => roof.flops / roof.bandwidth;
  const [x, xTicks] = decades([...plotted.map((k) => k.flops / k.bytes), ...roofs.map(ridge)], LEFT, RIGHT);
  const rates = roofs.flatMap((roof) => [roof.flops / 1e9, (roof.bandwidth * xTicks[0]) / 1e9]);
  const [y, yTicks] = decades([...plotted.map((k) => k.gflops), ...rates], BOTTOM, TOP);
  const label = (x, y, anchor, text, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
  for (const kernel of plotted) {
    const r = 3 + 22 * Math.sqrt(kernel.nanoseconds / (total || 1));
    kernel.dot = selects(svg("circle", { cx: x(kernel.flops / kernel.bytes), cy: y(kernel.gflops), r },
      svg("title", {}, `${kernel.name}: ${duration(kernel.nanoseconds)}`)), kernel.launches[0]);
  }
  return svg("svg", { viewBox: "0 0 720 460", role: "img", "aria-label": "Roofline" },
    xTicks.flatMap((tick) => [svg("line", { x1: x(tick), x2: x(tick), y1: TOP, y2: BOTTOM }),
      label(x(tick), BOTTOM + 18, "middle", rounded(tick))]),
    yTicks.flatMap((tick) => [svg("line", { x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }),
      label(LEFT - 6, y(tick) + 4, "end", rounded(tick))]),
    label((LEFT + RIGHT) / 2, BOTTOM + 40, "middle", "Operations for each byte of memory"),
    label(-(TOP + BOTTOM) / 2, 12, "middle", "GFLOPS", { transform: "rotate(-90)" }),
    plotted.map((kernel) => kernel.dot),
    roofs.flatMap((roof) => {
      const level = y(roof.flops / 1e9), start = y((roof.bandwidth * xTicks[0]) / 1e9);
      return [svg("path", { d: `M${LEFT} ${start}L${x(ridge(roof))} ${level}H${RIGHT}` }),
        label(RIGHT - 4, level - 6, "end", `${roof.device}, ${roof.arithmetic}: ${rounded(roof.flops / 1e9)}`)];
    }));
}

function links(others) {
  const MOST = 24, all = [...others];
  const shown = all.slice(0, MOST).map((other) =>
    selects(html("div", { class: "name" }, `${other.position + 1}. ${other.kernel.name}`), other));
  return all.length > MOST ? [...shown, `and ${all.length - MOST} more`] : shown;
}

function choose(launch) {
  const { kernel } = launch, { ir, source } = kernels[kernel.code], roof = roofs[kernel.roof];
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  const inputs = [...launch.sources].map((other) => other.line);
  for (const element of [kernel.row, kernel.dot, launch.box, launch.line, ...inputs])
    element?.classList.add("chosen");
  launch.box?.scrollIntoView({ block: "nearest" });
  const bound = kernel.flops / roof.flops > kernel.bytes / roof.bandwidth ? "arithmetic" : "memory";
  const facts = {
    Time: `${duration(launch.nanoseconds)}, as launch ${launch.position + 1} on ${roof.device}` +
      (kernel.bytes ? `. ${percent(kernel.ofRoof)} of the roof, which ${bound} sets.` : ""),
    From: launch.origins.map((origin) => html("div", {}, origin)),
    "Fused operations": launch.operations && [html("div", { class: "operations" }, chips(launch))],
    Shapes: launch.shapes,
    "Why its result is stored": launch.reason,
    Tiling: [kernel.tiling, `grid ${launch.grid.join(" × ")}`].filter(Boolean).join(", "),
    "Name in a GPU profiler": /^(cuda|opencl)/.test(roof.device) ? kernel.symbol : "",
    Reads: links(launch.sources),
    "Read by": links(launch.readers),
    "Other launches": links(kernel.launches.filter((other) => other !== launch)),
  };
  const code = (name, text) =>
    text ? html("details", {}, html("summary", {}, name), html("pre", {}, text)) : "";
  $("#details").replaceChildren(html("h2", {}, kernel.name),
    html("dl", {}, Object.entries(facts).flatMap(([name, value]) =>
      value.length ? [html("dt", {}, name), html("dd", {}, value)] : [])),
    code("IR", ir), code("Source", source));
}

function show(view) {
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-pressed", button.dataset.view === view);
    $(`#${button.dataset.view}`).hidden = button.dataset.view !== view;
  }
  $(`#${view} :is(tr, .launch).chosen`)?.scrollIntoView({ block: "nearest" });
}

function filter(text) {
  const matches = (launch) =>
    [launch.kernel.name, ...launch.origins].some((own) => own.toLowerCase().includes(text));
  for (const launch of launches) launch.box?.classList.toggle("dim", !matches(launch));
  for (const kernel of kernels)
    for (const element of [kernel.row, kernel.dot])
      element?.toggleAttribute("hidden", !kernel.launches.some(matches));
}

link();
const total = addUp();
document.title = $("#title").textContent = title;
$("#summary").textContent = [
  `${counted(launches.length, "launch", "launches")} of ${counted(kernels.length, "kernel", "kernels")}`,
  duration(total), ...new Set(roofs.map((roof) => roof.description)), `Kiln ${version}`].join(" · ");
drawRanking(total);
drawGraph();
drawRoofline(total);
for (const button of document.querySelectorAll("nav button"))
  button.onclick = () => show(button.dataset.view);
$("#filter").oninput = (event) => filter(event.target.value.toLowerCase());
show("ranking");
if (kernels.length) choose(kernels[0].launches[0]);
