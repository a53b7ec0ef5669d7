"""One ml-collections config file for each data set. Installed as `ra2fd_jax.configs`."""
