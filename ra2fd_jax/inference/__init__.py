"""Inference on text: model specs, the Responder, fallback routing and model-based metrics."""
