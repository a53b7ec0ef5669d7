"""Atomic writes, file locks, JSON and text I/O, and access to files on the Hugging Face Hub."""
