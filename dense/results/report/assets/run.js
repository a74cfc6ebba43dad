// The tables that content.py wrote, as the objects that the map, the list and the charts take.
Dense.loadRun = async (data) => {
  const KIND_BY_NUMBER = ["unknown", "routine", "unusual"];
  const tables = [data.periods, data.events, data.sightings ?? { period: [], event: [] }, data.samples ?? { period: [] }];
  const [periods, columns, seen, chosen] = await Promise.all(tables.map(Dense.unpack));
  const events = columns.id.map((_, row) => ({ rank: row + 1 }));
  for (const [name, column] of Object.entries(columns)) events.forEach((event, row) => (event[name] = column[row]));
  const byId = new Map(events.map((event) => [event.id, event]));
  const degrees = (unsigned) => (unsigned % 2 ? -(unsigned + 1) / 2 : unsigned / 2) / data.stepsPerDegree;

  function firstAtLeast(rising, value) {
    let [low, high] = [0, rising.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (rising[middle] < value) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  function rowsOf(table, period) {
    const [first, end] = [period, period + 1].map((value) => firstAtLeast(table.period, value));
    return Array.from({ length: end - first }, (_, offset) => first + offset);
  }

  function sighting(row) {
    const event = events[seen.event[row]];
    const path = [];
    let { lat, lon } = event;
    for (let at = row * (seen.corners + 1); path.length <= seen.corners; at++) {
      path.push([(lat += degrees(seen.north[at])), (lon += degrees(seen.east[at]))]);
    }
    const [centre, ...outline] = path;
    const kind = KIND_BY_NUMBER[seen.kind[row]];
    return { id: event.id, kind, size: seen.size[row], lat: centre[0], lon: centre[1], outline };
  }

  function sample(row) {
    const { id, lat, lon } = events[chosen.event[row]];
    const place = { lat: lat + degrees(chosen.north[row]), lon: lon + degrees(chosen.east[row]) };
    return { id, ...place, weight: chosen.weight[row], device: chosen.names[chosen.device[row]] };
  }

  // An event's size and its routine, in each period that saw it.
  function series(event) {
    const [times, sizes, expected] = [[], [], []];
    for (let row = 0; row < seen.event.length; row++) {
      if (seen.event[row] !== event.rank - 1) continue;
      times.push(periods.end[seen.period[row]]);
      sizes.push(seen.size[row]);
      expected.push(Number.isNaN(seen.expected[row]) ? null : seen.expected[row]);
    }
    return { times, sizes, expected };
  }

  function periodNear(time) {
    const after = Math.min(firstAtLeast(periods.end, time), periods.end.length - 1);
    return time - periods.end[after - 1] < periods.end[after] - time ? after - 1 : after;
  }

  return {
    periods,
    events,
    byId,
    series,
    periodNear,
    sightings: (period) => rowsOf(seen, period).map(sighting),
    samples: (period) => rowsOf(chosen, period).map(sample),
  };
};
