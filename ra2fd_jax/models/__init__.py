"""Transformers as pure functions of their parameters. To add a model, see `families/registry`."""
