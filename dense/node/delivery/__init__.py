"""Getting notices to sinks."""
