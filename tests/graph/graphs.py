"""Checking a graph without a node."""

from pathlib import Path

from dense.graph.component import Context
from dense.graph.draft import read_draft
from dense.graph.registry import examine

BASE = """\
name: watch
period: 1m
components:
  gps:      {use: gps-ingest, stream: phones, ttl: 30m}
  clusters: {use: dynamic-clustering, input: gps, eps: 100m, min_points: 30}
  events:   {use: event-tracking, input: clusters}
"""

FULL = f"""{BASE}\
  budget:   {{use: rate-allocation, min: 20, max: 500, priority: 1}}
  sample:   {{use: k-sampling, input: [budget, events], sensor: sound_db}}
  noise:    {{use: weighted-aggregate, input: sample, field: sound_db, statistic: energy_mean}}
  log:      {{use: file, input: [events, noise]}}
"""


def checked(text, files=None):
    draft = read_draft(text, "app.yaml")
    context = Context(draft.header.name, "", draft.stream(), Path())
    entries = draft.entries.items()
    return draft.wire({name: examine(entry.use, entry.settings, files or {}, context) for name, entry in entries})
