"""Renders the contents of report.json as an HTML page, an SVG plot and terminal tables."""
