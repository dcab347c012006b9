const report = JSON.parse(document.getElementById("data").textContent);
const files = Object.keys(report.sources);
const byId = (id) => document.getElementById(id);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const duration = (s) => (s >= 0.1 ? `${s.toFixed(2)} s` : `${(s * 1000).toFixed(1)} ms`);
const { account } = report;
const refusedPlaces = account.places.filter((place) => place.part === "refused");
const otherPlaces = account.places.filter((place) => place.part !== "refused" && place.seconds >= 0.005 * account.seconds);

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

function showAccount() {
  byId("summary").append(report.summary);
  const names = { python: "other Python code", overhead: "our overhead", unmeasured: "not measured" };
  for (const [part, seconds] of Object.entries(account.parts).filter(([, seconds]) => seconds > 0)) {
    const name = names[part] ?? part, style = `flex: ${seconds / account.seconds * 100} 0 0`;
    byId("parts").append(element("span", { class: part, style, title: `${name}: ${duration(seconds)}` }, name));
  }
}

// A line that caused a refusal shows as refused, even inside a loop that was compiled.
function marksOf(file) {
  const marks = new Map();
  for (const place of otherPlaces.filter((p) => p.file === file)) marks.set(place.line, { state: "hot", note: place.detail });
  for (const cluster of report.clusters.filter((c) => c.status === "in use")) {
    const { region } = cluster, mark = { state: "compiled", note: label(cluster) };
    if (region?.file === file && region.kind !== "JAX calls") {
      for (let line = region.first_line; line <= region.last_line; line++) marks.set(line, mark);
    }
    if (Object.hasOwn(cluster.lines, file)) for (const line of cluster.lines[file]) marks.set(line, mark);
  }
  const costly = refusedPlaces.filter((place) => !place.time_is_in).flatMap((place) => place.refusals);
  for (const refusal of costly.map((i) => report.refusals[i]).filter((r) => r.file === file)) {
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

function sourceAndAdvice({ source, advice }) {
  return [source ? element("code", {}, source) : "", advice ? element("p", {}, `Advice: ${advice}`) : ""];
}

function obstacle(refusal) {
  return element(
    "div",
    { class: "obstacle" },
    element("p", {}, lineLink(refusal.file, refusal.line), " ", element("span", { class: "reason" }, refusal.reason), " ", refusal.detail),
    refusal.is_on_every_path ? "" : element("p", { class: "faint" }, "This matters only if its branch is taken often."),
    sourceAndAdvice(refusal),
  );
}

function refusedPlace(place) {
  const { region, library, time_is_in: inner } = place;
  const facts = [
    `${duration(place.seconds)} as written`,
    library ? `, ${duration(library.seconds)} of it ${library.detail}` : "",
    place.is_partly_compiled ? "; the rest is compiled" : "",
    inner ? `; it needs no change, since its time is in the ${inner.kind} at ${span(inner)}, which is compiled` : "",
  ];
  const heading = region ? element("p", {}, element("b", {}, `${span(region)} ${region.kind}`), " ", facts) : "";
  return element("div", { class: "item" }, heading, inner ? [] : place.refusals.map((i) => obstacle(report.refusals[i])));
}

function otherPlace(place) {
  const { region, file, line } = place;
  const where = file ? lineLink(file, line, region ? `${span(region)} ${region.kind}` : undefined) : place.part === "overhead" ? "xla-launch" : "";
  return element("div", { class: "item" }, element("p", {}, where, " ", element("b", {}, duration(place.seconds)), ` ${place.detail}`), sourceAndAdvice(place));
}

function showPlaces() {
  showList("refusals", refusedPlaces.map(refusedPlace), "Nothing was refused.");
  showList("others", otherPlaces.map(otherPlace), account.is_sampled ? "There is none to speak of." : "It was not measured.");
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
      ...(cluster.compile_seconds ? [`compiled in ${duration(cluster.compile_seconds)}`] : cluster.launches ? ["cached"] : []),
      ...(cluster.speedup ? [`speed-up ${cluster.speedup.toFixed(2)}x`] : []),
      ...(cluster.status === "in use" ? [] : [cluster.status]),
    ];
    const summary = element("summary", {}, element("b", {}, label(cluster)), " ", element("span", { class: "faint" }, facts.join(", ")));
    const item = element("details", { id: `cluster-${number}` }, summary);
    item.addEventListener("toggle", () => item.append(clusterBody(cluster)), { once: true });
    return item;
  });
  const isInUse = (_, number) => report.clusters[number].status === "in use";
  showList("clusters", items.filter(isInUse), "Nothing compiled is in use.");
  showList("dropped", items.filter((...item) => !isInUse(...item)), "Nothing was dropped.");
  byId("filter").oninput = ({ target }) => {
    for (const item of items) item.hidden = !item.firstChild.textContent.toLowerCase().includes(target.value.toLowerCase());
  };
}

showTotals();
showAccount();
showSource();
showTimeline();
showPlaces();
showClusters();
