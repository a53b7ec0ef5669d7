"""Fine-tunes one dialogue model, for the training stages and for the Python API."""
