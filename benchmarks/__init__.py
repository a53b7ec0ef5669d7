"""Benchmarks of speed, against transformers and CTranslate2, and of answer quality."""
