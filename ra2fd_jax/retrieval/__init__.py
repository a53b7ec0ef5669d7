"""Knowledge retrieval: ranks the snippets that answer a dialogue."""
