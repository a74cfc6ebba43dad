// The lists of events, with their estimates. One event may be open, showing how it has grown and what was measured.
Dense.LiveEvents = class {
  static SHOWN = 30;

  constructor(root, { onSelect }) {
    this.root = root;
    this.charts = new Map(); // by the element that holds each
    root.addEventListener("click", ({ target }) => {
      const id = target.closest("button.card")?.parentElement.dataset.key;
      if (id) onSelect(id);
    });
  }

  // `events` and `earlier` are features.
  show(watch, { events, earlier, selected }) {
    const { latest } = watch;
    const part = (id) => this.root.querySelector(`#${id}`);
    const listed = events.filter(({ id }, index) => index < Dense.LiveEvents.SHOWN || id === selected);
    const items = (features, live) =>
      features.map(({ properties }) => this.#item(watch, properties, live, properties.id === selected));
    Dense.patch(part("events"), ...items(listed, true));
    Dense.patch(part("earlier"), ...items(earlier, false));
    part("earlier-title").hidden = !earlier.length;
    const more = latest?.total - listed.length;
    const lack = !latest ? "No period has closed yet." : !latest.total && "Nothing is gathering just now.";
    const notes = [lack, more > 0 && `And ${Dense.number(more)} more.`, latest?.note];
    Dense.patch(part("events-note"), notes.filter(Boolean).join(" "));
    this.#drawCharts(watch, [...events, ...earlier].find(({ id }) => id === selected)?.properties);
  }

  #item(watch, event, live, open) {
    const { el } = Dense;
    const card = Dense.eventCard(event, watch.clock);
    const estimates = watch.estimatesOf(event.id);
    card.setAttribute("aria-expanded", String(open));
    if (live) card.querySelector("strong").textContent = `Since ${watch.clock.moment(event.start)}`;
    for (const rows of estimates) {
      const row = live ? rows.at(-1) : rows.reduce((most, one) => (one.size > most.size ? one : most));
      card.append(this.#estimate(row, !live || row.time < watch.periods.at(-4)?.end_us / 1000, watch.clock));
    }
    const charts = ["size", ...estimates.map(([{ component }]) => `of ${component}`)];
    const detail = open && el("div", { class: "detail" },
      ...charts.map((key) => el("div", { "data-key": key, "data-own": "" })),
      Dense.eventFacts(event, watch.clock));
    if (open && live) detail.querySelector("dt").textContent = "Now";
    return el("li", { "data-key": event.id }, card, detail);
  }

  #estimate({ field, statistic, value, low, high, answered, faulty, size, time }, dated, clock) {
    const { el, number } = Dense;
    const digits = Math.abs(value) < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 1, maximumFractionDigits: 1 };
    const figure = (amount) => amount.toLocaleString("en", digits);
    const interval = low == null || high == null ? "" : `, 95%: ${figure(low)} to ${figure(high)}`;
    return el("span", { class: "estimate" },
      el("b", {}, figure(value)),
      el("span", {}, `${field}, ${statistic.replaceAll("_", " ")}`),
      el("span", { class: "quiet" },
        `from ${number(answered)} of ${number(size)}`, faulty > 0 && `, ${number(faulty)} faulty`, interval, dated && `, at ${clock.hour(time)}`));
  }

  #drawCharts(watch, event) {
    for (const [holder, chart] of this.charts) {
      if (holder.isConnected && chart.kind === event?.kind) continue;
      chart.destroy();
      this.charts.delete(holder);
    }
    if (!event) return;
    const draw = (key, series, options, ...columns) => {
      const holder = [...this.root.querySelectorAll("[data-own]")].find(({ dataset }) => dataset.key === key);
      holder.hidden = !columns[0].length;
      if (!this.charts.has(holder)) {
        const chart = Dense.timeChart(holder, { clock: watch.clock, series, height: 104, ...options });
        this.charts.set(holder, { ...chart, kind: event.kind });
      }
      this.charts.get(holder).setData(...columns);
    };
    const seen = watch.periods.filter(({ sizes }) => event.id in sizes);
    const sizes = [{ label: "Devices", colour: event.kind, filled: true }, { label: "Usual", colour: "quiet", dashed: true }];
    const known = event.kind === "unknown" ? [0] : [0, 1];
    draw("size", known.map((index) => sizes[index]), {}, seen.map(({ end_us }) => end_us / 1000),
      ...known.map((index) => seen.map((period) => period.sizes[event.id][index])));
    for (const rows of watch.estimatesOf(event.id)) {
      const bound = (label) => ({ label, colour: "quiet", dashed: true });
      const series = [{ label: rows[0].field, colour: "focus" }, bound("Low"), bound("High")];
      const columns = ["time", "value", "low", "high"].map((name) => rows.map((row) => row[name]));
      draw(`of ${rows[0].component}`, series, { fromZero: false }, ...columns);
    }
  }
};
