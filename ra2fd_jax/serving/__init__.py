"""Interactive inference, in a terminal or through an OpenAI-compatible HTTP server."""
