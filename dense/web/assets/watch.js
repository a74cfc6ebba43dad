// What is known of one application, kept up to date by polling. Every answer stands by itself, so nothing needs
// mending after a node restarts. `get(path)` returns a promise of JSON.
Dense.Watch = class {
  static KEPT = 300; // periods

  constructor(get, app) {
    this.get = (part) => get(`v1/apps/${encodeURIComponent(app.name)}/${part}`);
    this.app = app;
    this.clock = Dense.clock(app.tz);
    this.rates = new Dense.Rates(Dense.figures.seconds(app.period));
    this.latest = null;
    this.periods = [];
    this.estimates = new Map(); // by event, then by component, then by time
    this.earlier = [];
    this.backdrop = null;
    this.due = { earlier: 0, backdrop: 0 };
    this.started = performance.now();
  }

  // `running` are the estimates from the answers so far.
  async refresh(running) {
    const known = this.latest?.end_us;
    const { latest, periods } = await this.get(known == null ? "recent" : `recent?after_us=${known}`);
    if (latest) {
      const before = this.periods.filter(({ end_us }) => end_us < periods[0]?.end_us);
      this.periods = [...before, ...periods].slice(-Dense.Watch.KEPT);
      const since = (known == null ? this.periods[0] : this.periods.at(-periods.length - 3) ?? this.periods[0]) ?? latest;
      for (const row of await this.get(`estimates?after_us=${since.end_us - 1}`)) this.#note(row);
      const present = new Set(latest.events.map(({ id }) => id));
      if (this.latest?.events.some(({ id }) => !present.has(id))) this.due.earlier -= 10_000;
      this.latest = latest;
      this.#forget();
    }
    for (const row of running) if (row.answered >= row.asked / 2 || !this.estimates.has(row.event)) this.#note(row);
  }

  // The slower questions, each when it is due. The backdrop is asked for often while it builds up.
  async refreshSlowly() {
    const now = performance.now();
    if (this.latest && now >= this.due.backdrop) {
      this.backdrop = await this.get("backdrop");
      this.due.backdrop = now + Math.min(3000 + (now - this.started) / 5, 60_000);
    }
    if (this.periods.length && now >= this.due.earlier) {
      const span = (this.periods.at(-1).end_us - this.periods[0].end_us) / 1e6;
      const { features } = await this.get(`events?limit=60&since=${Math.ceil(4 * span) + 1}s`);
      this.earlier = features.filter(({ properties }) => Date.parse(properties.end) < this.latest.end_us / 1000);
      this.due.earlier = performance.now() + 15_000 + 20 * (performance.now() - now);
    }
  }

  // One event's estimates: for each aggregate, its rows in order of time.
  estimatesOf(id) {
    const rising = (rows) => [...rows].sort(([a], [b]) => a - b).map(([, row]) => row);
    return [...(this.estimates.get(id)?.values() ?? [])].map(rising);
  }

  #note(row) {
    const within = (map, key) => map.get(key) ?? map.set(key, new Map()).get(key);
    const [rows, time] = [within(within(this.estimates, row.event), row.component), Date.parse(row.period_end)];
    if (!(rows.get(time)?.answered > row.answered)) rows.set(time, { ...row, time });
  }

  #forget() {
    const first = this.periods[0]?.end_us / 1000;
    for (const [id, components] of this.estimates) {
      for (const [name, rows] of components) {
        for (const time of rows.keys()) if (time < first - 1) rows.delete(time);
        if (!rows.size) components.delete(name);
      }
      if (!components.size) this.estimates.delete(id);
    }
  }
};
