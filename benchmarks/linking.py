"""Linking accuracy on DSTC9's validation turns, with and without calibration.

python -m benchmarks.linking --dir=DSTC9_DIRECTORY [--bi_encoder=NAME] [--query_prompt=TEXT]
    [--document_prompt=TEXT]
"""

import argparse
import dataclasses
import itertools
from pathlib import Path

from ra2fd_jax import load_config
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.retrieval import linking
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER

# Model-written replies that answer no question in the knowledge base.
_NON_ANSWERS = """One moment, please.
I will ask a colleague and get back to you.
Sorry, I did not understand that.
Your reference number is 7GAWK763.
The train leaves from platform four.
Thank you for your patience.
I have opened a ticket for this.
Our system is down at the moment.
That is a good question.
Please update the app and try again.
It should rain this afternoon.
I am transferring you to the billing team.
Your parcel was dispatched yesterday.
Have a wonderful evening.
I am not able to look that up.
The museum is in the west part of town.""".splitlines()


def make_non_answer_turns(turns: list[Turn]) -> list[Turn]:
    replies = itertools.cycle(_NON_ANSWERS)
    return [dataclasses.replace(turn, response=next(replies)) for turn in turns]


def make_mismatched_turns(turns: list[Turn]) -> list[Turn]:
    """Gives each turn the agent's previous utterance in a distant turn as its reply.

    Some of these utterances do state a snippet's answer, so the ideal link count is above 0.
    """
    distant_turns = turns[len(turns) // 2 :] + turns[: len(turns) // 2]
    return [
        dataclasses.replace(turn, response=distant.history[-2])
        for turn, distant in zip(turns, distant_turns, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--bi_encoder", default=REFERENCE_ENCODER)
    parser.add_argument("--query_prompt", default="")
    parser.add_argument("--document_prompt", default="")
    flags = parser.parse_args()
    corpus = load_corpus("dstc9", str(flags.dir))
    documents = {
        snippet.document for turn in corpus.train + corpus.validation for snippet in turn.cited
    }
    snippets = [snippet for snippet in corpus.knowledge_base if snippet.document in documents]
    turns = corpus.validation
    print(f"{flags.bi_encoder}, {len(snippets):,} snippets, {len(turns)} turns of each type")
    print("| calibrate | correct | linked | non-answers linked | mismatched linked |")
    for calibrate in False, True:
        links = linking.link_replies(
            turns + make_non_answer_turns(turns) + make_mismatched_turns(turns),
            snippets,
            flags.bi_encoder,
            load_config("own_data").data.link_threshold,
            calibrate=calibrate,
            query_prompt=flags.query_prompt,
            document_prompt=flags.document_prompt,
        )
        correct_count = sum(link in turn.cited for link, turn in zip(links, turns, strict=False))
        linked_counts = [
            sum(isinstance(link, Snippet) for link in group)
            for group in itertools.batched(links, len(turns))
        ]
        print("|", " | ".join(map(str, [calibrate, correct_count, *linked_counts])), "|")


if __name__ == "__main__":
    main()
