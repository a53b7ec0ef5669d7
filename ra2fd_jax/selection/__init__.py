"""Selects the FAQ entry that answers a question, and estimates the probability that it does."""
