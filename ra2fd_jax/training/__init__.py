"""The trainer: the jitted step, the epoch loop, checkpoints and metric logging."""
