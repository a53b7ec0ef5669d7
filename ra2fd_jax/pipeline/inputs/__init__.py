"""Resolves a config into the inputs of a run: its corpus, models and stored defaults."""
