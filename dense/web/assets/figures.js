// The cluster's status as tiles and tables. Each function returns elements for Dense.patch.
Dense.figures = (() => {
  const { el, number, count } = Dense;
  const OWNER_COLOURS = 6;

  const scaled = (value, units) => {
    const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
    return `${number(value / size)} ${unit}`;
  };
  const span = (seconds) => scaled(seconds, [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 0.001]]);
  const bytes = (size) => scaled(size, [["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]]);
  const percent = (share) => `${number(100 * share)}%`;
  const seconds = (duration) => {
    const sizes = { d: 86400, h: 3600, m: 60, s: 1, ms: 0.001 };
    return [...duration.matchAll(/([\d.]+)([a-z]+)/g)].reduce((sum, [, amount, unit]) => sum + amount * sizes[unit], 0);
  };

  // The name of a node's colour in dashboard.css.
  const ownerColour = (nodes, id) => `owner-${nodes.filter((node) => node.id < id).length % OWNER_COLOURS}`;

  const meter = (share) =>
    el("span", { class: `meter${share > 1 ? " bad" : ""}`, style: `--share: ${Math.min(share, 1).toFixed(3)}` });

  const isSilent = (stream) => stream.accepted > 0 && stream.silent_s > Math.max(3 * seconds(stream.period), 5);

  function table(headings, rows) {
    const cell = (tag) => (content, column) =>
      el(tag, headings[column].startsWith("#") ? { class: "amount" } : {}, ...[content].flat());
    const head = el("tr", {}, ...headings.map((heading) => heading.replace("#", "")).map(cell("th")));
    return el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell("td"))))));
  }

  function tiles({ stream, app, latest, fixesPerSecond }) {
    const tile = (name, value, remark, bad) =>
      el("div", { class: `tile panel${bad ? " bad" : ""}` },
        el("dt", {}, name), el("dd", { class: "value" }, value ?? "–"), el("dd", { class: "quiet" }, remark ?? ""));
    const unusual = latest?.events.filter(({ properties }) => properties.kind === "unusual").length;
    const silent = stream && isSilent(stream);
    const flowing = fixesPerSecond == null ? "" : `${number(fixesPerSecond)} fixes a second`;
    const watched = [
      tile("Devices online", stream && number(stream.online), silent ? `silent for ${span(stream.silent_s)}` : flowing, silent),
      tile("Events", latest && number(latest.total), unusual ? `${number(unusual)} unusual` : "in the last period"),
    ];
    if (!Object.keys(app?.samplers ?? {}).length) return watched;
    const [late, spared] = [app.latency_p99_s, app.readings_saved / (app.readings_saved + app.readings)];
    return [
      ...watched,
      tile("Representatives", number(app.k), `${count(app.readings, "reading")} so far`),
      tile("Readings saved", number(app.readings_saved), spared ? `${percent(spared)} of all, ${bytes(app.bytes_saved)}` : ""),
      tile("Latency, p99", late == null ? null : span(late), `deadline ${span(app.deadline_s)}`, late > app.deadline_s),
    ];
  }

  function nodes({ nodes }, stream) {
    const state = (node) =>
      node.alive ? (["leaving", "leader", "voter"].find((name) => node[name]) ?? "alive") : node.leaving ? "stopped" : "dead";
    const rows = [...nodes].sort((a, b) => (a.id < b.id ? -1 : 1)).map((node) => [
      el("span", { class: "key", style: `--kind: var(--${ownerColour(nodes, node.id)})`, title: node.url ?? "" }, node.id),
      el("span", { class: node.alive ? "" : "bad" }, state(node)),
      number(stream?.regions.filter(({ owner }) => owner === node.id).length ?? node.regions),
      number(stream ? (stream.devices[node.id] ?? 0) : node.devices),
      node.load ? percent(node.load.cpu) : "–",
      node.load ? bytes(node.load.memory_bytes) : "–",
    ]);
    return table(["Node", "State", "#Regions", "#Devices", "#CPU", "#Memory"], rows);
  }

  function apps({ apps }) {
    const rows = apps.map((app) => {
      if (!Object.keys(app.samplers).length) return [app.name, "–", "it asks for no readings", "–", "–"];
      const late = app.latency_p99_s;
      const timing = [`${late == null ? "–" : span(late)} of ${span(app.deadline_s)}`, meter(late / app.deadline_s)];
      return [app.name, number(app.k), app.limited_by ?? "", timing, number(app.missed)];
    });
    return table(["Name", "#k", "Limited by", "Latency, p99", "#Missed"], rows);
  }

  function stream(stream) {
    if (!stream) return [el("p", { class: "quiet" }, "No figures just now.")];
    const drops = Object.entries(stream.dropped).sort(([, a], [, b]) => b - a);
    const heard = !stream.accepted ? "none yet" : stream.silent_s < 1 ? "just now" : `${span(stream.silent_s)} ago`;
    return [
      Dense.facts([
        ["Stream", stream.stream],
        ["Accepted", `${number(stream.accepted)} of ${number(stream.received)}, ${number(stream.late)} late`],
        ...(stream.inaccurate ? [["Too inaccurate to cluster", number(stream.inaccurate)]] : []),
        ["Last fix", heard],
        ["Dropped", drops.length ? null : "none"],
      ]),
      drops.length > 0 && table(["#Dropped", "Why"], drops.map(([reason, rows]) => [number(rows), Dense.dropReason(reason)])),
    ];
  }

  // What is wrong, as sentences.
  function troubles(status, stream, app) {
    const failing = Object.entries(app?.components ?? {}).filter(([, part]) => part.error);
    return [
      status.problem,
      ...status.nodes.filter((node) => !node.alive && !node.leaving).map(({ id }) => `Node ${id} does not answer.`),
      stream?.error && `Periods are not closing: ${stream.error}`,
      stream?.partial && "A region was missing from the last period, so its events may be incomplete.",
      stream && !stream.accepted && `No fix has come to the stream ${stream.stream} yet.`,
      stream && isSilent(stream) && `The stream ${stream.stream} has been silent for ${span(stream.silent_s)}.`,
      ...failing.map(([name, part]) => `${name} is failing: ${part.error}`),
    ].filter(Boolean);
  }

  return { span, bytes, seconds, ownerColour, tiles, nodes, apps, stream, troubles };
})();
