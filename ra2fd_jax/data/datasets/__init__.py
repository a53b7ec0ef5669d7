"""Readers and downloads of the built-in data sets."""
