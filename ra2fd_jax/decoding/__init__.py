"""Beam search, greedy decoding and sampling, each as a jitted loop over fixed-shape state."""
