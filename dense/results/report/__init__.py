"""report.html, and the map, chart and style code that it shares with the live dashboard."""
