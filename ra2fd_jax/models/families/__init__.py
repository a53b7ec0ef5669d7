"""One module per model family: how to parse its config.json, and the names of its tensors."""
