// An event in words. `event` has the properties of a feature in events.geojson, and optionally a `rank`.

// The button that stands for an event in a list.
Dense.eventCard = (event, clock) => {
  const { el } = Dense;
  return el("button", { type: "button", class: `card ${event.kind}` },
    el("span", { class: "badge" }, String(event.rank ?? "")),
    el("strong", {}, clock.span(event.start, event.end)),
    el("span", { class: "score" }, Number.isFinite(event.score) && `score ${event.score.toFixed(1)}`),
    el("span", { class: "words" }, el("span", { class: "kind" }, event.kind), " ", event.description));
};

// The time from an event's first sighting to its last, as the terminal spells it.
Dense.lasted = (ms) => {
  const [hours, rest] = [Math.floor(ms / 3.6e6), ms % 3.6e6];
  return `${hours ? `${hours}h` : ""}${!rest ? "" : rest % 6e4 ? `${rest / 1000}s` : `${rest / 6e4}m`}` || "once";
};

// Its particulars. `link` turns another event's id into an element.
Dense.eventFacts = (event, clock, link = (id) => id) => {
  const { number } = Dense;
  const area = event.area_m2 < 1e6 ? `${number(event.area_m2)} m²` : `${number(event.area_m2 / 1e6)} km²`;
  return Dense.facts([
    ["Peak", `${Dense.count(event.peak_size, "device")}, ${clock.moment(event.peak)}`],
    ["Lasted", Dense.lasted(new Date(event.end) - new Date(event.start))],
    ["Centre", `${event.lat.toFixed(5)}, ${event.lon.toFixed(5)}`],
    ["Area", `${area}, at ${number(event.peak_density)} per km²`],
    ["Age of fixes", Number.isFinite(event.median_fix_age_s) ? `${number(event.median_fix_age_s)} s (median)` : null],
    ["Split from", event.split_from && link(event.split_from)],
    ["Merged into", event.merged_into && link(event.merged_into)],
    ["Id", event.id],
  ]);
};
