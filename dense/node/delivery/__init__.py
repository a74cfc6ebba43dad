"""Getting notices to sinks, at least once and in order.

A sink's `outbox` turns published history into notices, and stores them in its `spool`. Its `courier` delivers them
from there. All of that is in the table, so whichever node leads next carries on, with the same ids.
"""
