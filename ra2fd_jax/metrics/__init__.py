"""Metrics of replies, grounding and retrieval that require no neural model."""
