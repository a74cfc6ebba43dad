# The package's sampler beside the built-in one, on the same events.
name: compare
period: 10m
tz: Europe/Athens
components:
  gps:      {use: gps-ingest, ttl: 20m}
  clusters: {use: hdbscan, input: gps, eps: 100m, min_points: 15}
  events:   {use: event-tracking, input: clusters}
  new:      {use: farthest-first, input: events, k: 10%, sensor: sound_db}
  built-in: {use: k-sampling, input: events, k: 10%, sensor: sound_db}
  farthest: {use: weighted-aggregate, input: new, field: sound_db}
  balanced: {use: weighted-aggregate, input: built-in, field: sound_db}
