"""Rule-based parsing of English sentences, questions, numbers and yes/no polarity."""
