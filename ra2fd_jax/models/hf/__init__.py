"""Hugging Face's file formats: checkpoint configs, weights, LoRA adapters and text encoders."""
