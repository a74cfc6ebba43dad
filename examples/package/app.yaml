# Every component of the package. Its source invents the phones, so a node needs nothing else to find their crowd.
name: example
period: 2s
components:
  gps:      {use: invented-crowd}
  walkers:  {use: on-foot, input: gps}
  clusters: {use: hdbscan, input: walkers, eps: 100m, min_points: 10}
  events:   {use: event-tracking, input: clusters}
  sample:   {use: farthest-first, input: events, k: 10, sensor: clip}
  level:    {use: loudness, input: sample}
  peak:     {use: loudest, input: level, field: sound_db}
  log:      {use: sqlite, input: [events, peak]}
