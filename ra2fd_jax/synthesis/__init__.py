"""Synthesizes dialogues for every entry of a knowledge base, and for questions it cannot answer.

The steps are: collect paraphrased questions (`paraphrase_collector`, `unanswerable`), assign the
teacher's replies (`reply_selection`), and sample turns (`synthetic_sampler`).
"""
