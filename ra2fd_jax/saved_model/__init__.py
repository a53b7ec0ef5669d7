"""Exports a T5 model as a TensorFlow SavedModel. All modules but `support` need the `tf` extra."""
