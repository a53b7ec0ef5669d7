"""Rows and accessors for the tests that read chat logs."""

# `read_own_data` needs at least three dialogues, one per split.
FILLER_ROWS = [{"history": f"filler {index}", "response": "filler"} for index in range(3)]


def make_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def make_chat_row(utterances, **fields):
    """Returns one row of alternating messages, starting with the user's."""
    roles = ["user", "assistant"] * len(utterances)
    return {"messages": list(map(make_message, roles, utterances))} | fields


def make_turn_rows(utterances):
    """Returns the dialogue of `make_chat_row` as one row per agent reply."""
    reply_indices = range(1, len(utterances), 2)
    return [{"history": utterances[:i], "response": utterances[i]} for i in reply_indices]


def list_turns(corpus):
    """Returns the turns of all splits, except those of `FILLER_ROWS`."""
    turns = corpus.train + corpus.validation + corpus.test
    return [turn for turn in turns if turn.response != "filler"]
