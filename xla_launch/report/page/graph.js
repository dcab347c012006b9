const BOX_WIDTH = 104, BOX_HEIGHT = 20, COLUMN = 112, LAYER = 38, MARGIN = 10, MAX_LABEL = 15;

// Nodes come in topological order. Each goes below its inputs, and an input just above its reader.
function layersOf(nodes) {
  const depths = [];
  for (const node of nodes) depths.push(Math.max(-1, ...node.inputs.map((i) => depths[i])) + 1);
  const firstReader = nodes.map(() => Infinity);
  for (let i = nodes.length - 1; i >= 0; i--) {
    if (firstReader[i] < Infinity) depths[i] = firstReader[i] - 1;
    for (const input of nodes[i].inputs) firstReader[input] = Math.min(firstReader[input], depths[i]);
  }
  const layers = [];
  depths.forEach((depth, i) => (layers[depth] ??= []).push(i));
  return layers.filter(Boolean);
}

function drawGraph(nodes) {
  const layers = layersOf(nodes), places = [];
  const width = Math.max(1, ...layers.map((layer) => layer.length)) * COLUMN + 2 * MARGIN;
  const pull = (i) => {
    const xs = nodes[i].inputs.map((input) => places[input].x);
    return xs.length ? xs.reduce((a, b) => a + b) / xs.length : width;
  };
  layers.forEach((layer, depth) => {
    layer.sort((a, b) => pull(a) - pull(b)).forEach((i, column) => {
      const x = width / 2 + (column - (layer.length - 1) / 2) * COLUMN;
      places[i] = { x, y: MARGIN + BOX_HEIGHT / 2 + depth * LAYER };
    });
  });
  const edges = nodes.flatMap((node, i) => node.inputs.map((input) => {
    const from = places[input], to = places[i], middle = (from.y + to.y) / 2;
    return shape("path", { d: `M${from.x} ${from.y} C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}` });
  }));
  const boxes = nodes.map((node, i) => shape(
    "g",
    { class: node.op === "input" ? "input" : "op", transform: `translate(${places[i].x} ${places[i].y})` },
    shape("title", {}, node.line ? `${node.op}, line ${node.line}` : node.op),
    shape("rect", { x: -BOX_WIDTH / 2, y: -BOX_HEIGHT / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 4 }),
    shape("text", {}, node.op.length > MAX_LABEL ? `${node.op.slice(0, MAX_LABEL - 1)}…` : node.op),
  ));
  const height = (layers.length - 1) * LAYER + BOX_HEIGHT + 2 * MARGIN;
  return shape("svg", { width, height, role: "img", "aria-label": "The cluster's graph" }, edges, boxes);
}
