"""Records, and the readers that produce them from benchmarks and from users' files."""
