"""The answer policy: resolves the question, selects an entry, decides, and verifies the wording."""
