const report = JSON.parse(document.getElementById("data").textContent);
const files = Object.keys(report.sources);
const byId = (id) => document.getElementById(id);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const duration = (s) => (s >= 0.1 ? `${s.toFixed(2)} s` : `${(s * 1000).toFixed(1)} ms`);

function span(region) {
  const last = region.last_line > region.first_line ? `-${region.last_line}` : "";
  return `${region.file}:${region.first_line}${last}`;
}

function label(cluster) {
  return cluster.region ? `${span(cluster.region)} ${cluster.region.kind}` : cluster.name;
}

function lineLink(file, line, text = `${file}:${line}`) {
  const number = files.indexOf(file);
  return number < 0 ? text : element("a", { href: `#line-${number}-${line}` }, text);
}

function showList(id, items, whenEmpty) {
  byId(id).append(items.length ? element("div", { class: "list" }, items) : element("div", { class: "faint" }, whenEmpty));
}

function showTotals() {
  const { totals } = report;
  byId("script").append(report.script);
  document.title = `xla-launch ${report.script}`;
  const facts = { "run time": duration(report.seconds) };
  for (const name of ["clusters", "launches", "compilations", "refusals", "recompilations"]) {
    facts[name] = totals[name].toLocaleString("en");
  }
  for (const [name, value] of Object.entries(facts)) {
    byId("totals").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  }
}

// A line that caused a refusal shows as refused, even inside a loop that was compiled.
function marksOf(file) {
  const marks = new Map();
  for (const cluster of report.clusters.filter((c) => c.launches)) {
    const { region } = cluster, mark = { state: "compiled", note: label(cluster) };
    if (region?.file === file && region.kind !== "JAX calls") {
      for (let line = region.first_line; line <= region.last_line; line++) marks.set(line, mark);
    }
    if (Object.hasOwn(cluster.lines, file)) for (const line of cluster.lines[file]) marks.set(line, mark);
  }
  for (const refusal of report.refusals.filter((r) => r.file === file)) {
    const isOnlyAVerdict = refusal.kind === "nothing to do" && marks.has(refusal.line);
    if (!isOnlyAVerdict) marks.set(refusal.line, { state: "refused", note: refusal.detail });
  }
  return marks;
}

function showSource() {
  files.forEach((file, number) => {
    const marks = marksOf(file);
    const rows = report.sources[file].map((text, i) => {
      const { state, note } = marks.get(i + 1) ?? { state: "cold", note: "" };
      return element("div", { id: `line-${number}-${i + 1}`, class: `row ${state}`, "data-line": i + 1, title: note }, text);
    });
    byId("source").append(element("h3", {}, file), element("div", { class: "code" }, element("div", {}, rows)));
  });
  if (!files.length) showList("source", [], "No source was found.");
}

function showTimeline() {
  const share = (seconds) => `${(100 * seconds) / report.seconds}%`;
  const lanes = report.clusters.map((cluster, number) => {
    const spans = cluster.timeline.map(({ kind, start, end, count: n }) => element("span", {
      class: kind,
      style: `left: ${share(start)}; width: ${share(end - start)}`,
      title: `${count(n, kind, `${kind}es`)}, from ${duration(start)} to ${duration(end)}`,
    }));
    const link = element("a", { href: `#cluster-${number}`, title: label(cluster) }, label(cluster));
    link.onclick = () => { byId(`cluster-${number}`).hidden = false; byId(`cluster-${number}`).open = true; };
    return element("div", { class: "lane" }, link, element("div", { class: "track" }, spans));
  });
  showList("timeline", lanes, "Nothing was compiled.");
  const ticks = ["0", duration(report.seconds / 2), duration(report.seconds)].map((text) => element("span", {}, text));
  if (lanes.length) byId("timeline").append(element("div", { class: "lane" }, element("span"), element("div", { class: "axis" }, ticks)));
}

function showRefusals() {
  showList("refusals", report.refusals.map((refusal) => element(
    "div",
    { class: "item" },
    element("p", {}, lineLink(refusal.file, refusal.line), " ", element("span", { class: "reason" }, refusal.reason), " ", refusal.detail),
    element("p", { class: "faint" }, refusal.region ? `${duration(refusal.seconds)} as written in the ${refusal.region.kind} at ${span(refusal.region)}` : ""),
    element("p", {}, `Advice: ${refusal.advice}`),
  )), "Nothing was refused.");
  showList("recompilations", report.recompilations.map(({ region, changes }) => element(
    "div", { class: "item" }, lineLink(region.file, region.first_line, span(region)), ` ${changes.join("; ")}`,
  )), "Nothing was recompiled.");
}

// Pictures are drawn only when asked for, which keeps a page of hundreds of clusters quick.
function clusterBody(cluster) {
  const { region } = cluster;
  const pictures = cluster.graphs.flatMap(({ title, nodes, omitted }) => [
    element("h3", {}, `Graph: ${title}${omitted ? `, without its last ${count(omitted, "node")}` : ""}`),
    element("div", { class: "picture" }, drawGraph(nodes)),
  ]);
  const source = region ? [lineLink(region.file, region.first_line, "Show the source")] : [];
  return element("div", {}, source, pictures, element("h3", {}, "StableHLO"), element("pre", {}, cluster.stablehlo));
}

function showClusters() {
  const items = report.clusters.map((cluster, number) => {
    const facts = [
      `${count(cluster.ops, "op")} on ${cluster.device}`,
      `${count(cluster.launches, "launch", "launches")} in ${duration(cluster.launch_seconds)}`,
      cluster.compile_seconds ? `compiled in ${duration(cluster.compile_seconds)}` : "cached",
      ...(cluster.speedup ? [`speed-up ${cluster.speedup.toFixed(2)}x`] : []),
    ];
    const summary = element("summary", {}, element("b", {}, label(cluster)), " ", element("span", { class: "faint" }, facts.join(", ")));
    const item = element("details", { id: `cluster-${number}` }, summary);
    item.addEventListener("toggle", () => item.append(clusterBody(cluster)), { once: true });
    return item;
  });
  showList("clusters", items, "Nothing was compiled.");
  byId("filter").oninput = ({ target }) => {
    for (const item of items) item.hidden = !item.firstChild.textContent.toLowerCase().includes(target.value.toLowerCase());
  };
}

showTotals();
showSource();
showTimeline();
showRefusals();
showClusters();
