// Put the report together: what was read, the list, the map and the timeline.
(async () => {
  const PINS = 12;
  const { el, count, number } = Dense;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  const { received = 0, accepted = 0, dropped = {}, settings = {} } = data.summary;
  const clock = Dense.clock(settings.tz ?? "UTC");
  const map = new Dense.EventMap(byId("map"), { onSelect: (id) => select(id, { move: false }) });
  const run = await Dense.loadRun(data);
  const places = await map.setBackdrop(data.backdrop);
  const { periods, events } = run;
  let [period, matching, allowed] = [0, [], new Set()];

  function describeRun() {
    const reasons = Object.entries(dropped).filter(([, rows]) => rows).sort((a, b) => b[1] - a[1]);
    const spell = (value) => ({ true: "yes", false: "no" })[value] ?? String(value);
    const used = Object.entries(settings).filter(([, value]) => value != null && typeof value !== "object");
    const [first, last] = [periods.end[0], periods.end.at(-1)].map((end) => end != null && clock.fullDay(end - 1));
    if (first) byId("span").textContent = `${first === last ? first : `${first} – ${last}`} · ${clock.timeZone}`;
    byId("tally").append(`${count(received, "row")} read, ${number(received - accepted)} dropped`,
      el("span", { class: "quiet" }, " · details"));
    byId("about-body").append(
      el("h2", {}, "Dropped"),
      reasons.length ? Dense.facts(reasons.map(([reason, rows]) => [number(rows), Dense.dropReason(reason)])) : "Nothing.",
      el("h2", {}, "Settings"),
      Dense.facts(used.map(([name, value]) => [name, spell(value)])),
      ...(events.length ? data.notes : []).map((note) => el("p", {}, note)));
    const alerts = events.length ? data.alerts : ["No gathering was found.", ...(data.summary.gaps ?? []), ...data.notes];
    byId("alerts").append(...alerts.map((alert) => el("p", { class: "alert" }, alert)));
  }

  function draw() {
    if (!periods.end.length) return;
    const selected = list.selected();
    const visible = ({ id }) => allowed.has(id) || id === selected?.id;
    const [sightings, samples] = [run.sightings(period), run.samples(period)].map((rows) => rows.filter(visible));
    map.show({ sightings, samples, selected: selected?.id });
    list.mark(periods.end[period]);
    byId("clock").textContent = clock.moment(periods.end[period]);
    const parts = [`${count(periods.online[period], "device")} present`, count(sightings.length, "event")];
    if (samples.length) parts.push(count(samples.length, "representative"));
    if (periods.partial[period]) parts.push("partial: a region was missing");
    byId("moment").textContent = parts.join(" · ");
  }

  function pin() {
    const selected = list.selected();
    map.pin([...new Set([...matching.slice(0, PINS), selected].filter(Boolean))], selected?.id);
  }

  // Open an event. Unless it is on the map already, go to its peak.
  function select(id, { move = true } = {}) {
    const event = run.byId.get(id);
    const item = list.select(event);
    const seenNow = () => run.sightings(period).find((sighting) => sighting.id === id);
    timeline.pause();
    timeline.set(move || !seenNow() ? run.periodNear(event.peak) : period);
    if (move) map.focus(seenNow().outline);
    pin();
    item.scrollIntoView({ block: "nearest" });
  }

  const list = Dense.eventList(document.querySelector("aside"), {
    run,
    clock,
    inView: (event) => map.contains(event),
    onSelect: select,
    onPick: (time) => timeline.set(run.periodNear(time)),
    onFilter(kept) {
      [matching, allowed] = [kept, new Set(kept.map(({ id }) => id))];
      pin();
      draw();
    },
  });
  const timeline = Dense.timeline(byId("timeline"), { periods, clock, onChange: (to) => ((period = to), draw()) });

  describeRun();
  map.setHome(places, events.slice(0, 1).map(({ lat, lon }) => [lat, lon]));
  map.leaflet.on("moveend", list.viewChanged);
  if (events.length) list.select(events[0]);
  list.filter();
  if (periods.end.length) timeline.set(events.length ? run.periodNear(events[0].peak) : 0);
  byId("timeline").hidden = !periods.end.length;
  setTimeout(() => (document.body.dataset.ready = "true")); // once the backdrop is drawn too
})();
