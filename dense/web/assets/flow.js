// An application's graph, from left to right, with each component's rate. Returns an element for Dense.patch.
//   graph:   from /v1/apps
//   figures: the application's entry in /v1/status
//   width:   the room in pixels. With too little, the graph scrolls
Dense.flow = (graph, figures, { fixesPerSecond, width }) => {
  const { el, number } = Dense;
  const [HEIGHT, ROW, GAP] = [62, 74, 30];
  const parts = graph.components;
  const names = Object.keys(parts);

  // A component stands just after its inputs. One with none, such as a budget, stands just before its reader.
  const depth = (name) => Math.max(-1, ...parts[name].inputs.map(depth)) + 1;
  const column = (name) => {
    const readers = names.filter((other) => parts[other].inputs.includes(name));
    return parts[name].inputs.length || !readers.length ? depth(name) : Math.min(...readers.map(depth)) - 1;
  };
  const filled = [];
  const places = new Map(names.map((name) => [name, column(name)]).map(([name, x]) => [name, [x, (filled[x] = (filled[x] ?? -1) + 1)]]));
  const step = Math.max(170, Math.floor((width + GAP) / filled.length));
  const corner = (name) => [places.get(name)[0] * step, places.get(name)[1] * ROW];

  function rate(name) {
    const { role, output } = parts[name];
    const perSecond = figures?.components[name]?.per_second;
    const per = (value, noun) => (value >= 1 || !value ? `${number(value)} ${noun}/s` : `${number(60 * value)} ${noun}/min`);
    if (output === "fixes") return fixesPerSecond == null ? "" : per(fixesPerSecond, "fixes");
    if (!figures) return "";
    if (role === "budget") return `k = ${number(figures.samplers[names.find((other) => parts[other].inputs.includes(name))]?.k ?? 0)}`;
    const nouns = { step: name in figures.samplers ? "readings" : "periods", aggregate: "estimates", sink: "notices" };
    return perSecond == null ? "" : per(perSecond, nouns[role] ?? "readings");
  }

  function box(name) {
    const { error, backlog } = figures?.components[name] ?? {};
    const [left, top] = corner(name);
    const title = error ?? Object.entries(parts[name].settings).map(([setting, value]) => `${setting}: ${value}`).join("\n");
    const style = `left: ${left}px; top: ${top}px; width: ${step - GAP}px; height: ${HEIGHT}px`;
    return el("li", { class: `part${error ? " bad" : ""}`, style, title },
      el("strong", {}, name),
      el("span", { class: "quiet" }, parts[name].use),
      el("span", { class: "rate" }, error ? "failing" : rate(name), backlog ? `, ${number(backlog)} waiting` : ""));
  }

  const shape = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children);
    return element;
  };
  const arrow = (from, to) => {
    const [[left, top], [x, goal]] = [corner(from), corner(to)];
    const [start, y, end, bend] = [left + step - GAP, top + HEIGHT / 2, goal + HEIGHT / 2, x - GAP / 2];
    return shape("path", { d: `M${start} ${y} H${x - GAP} C${bend} ${y} ${bend - 6} ${end} ${x - 2} ${end} m-5 -4 l5 4 l-5 4` });
  };

  const size = { width: filled.length * step - GAP, height: Math.max(0, ...filled.filter(Boolean)) * ROW + HEIGHT };
  return el("div", { style: `width: ${size.width}px; height: ${size.height}px` },
    shape("svg", { ...size, "aria-hidden": "true" }, ...names.flatMap((name) => parts[name].inputs.map((from) => arrow(from, name)))),
    el("ul", {}, ...names.map(box)));
};
