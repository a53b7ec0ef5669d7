"""Plans and runs the training pipeline. Importing this package does not import JAX."""
