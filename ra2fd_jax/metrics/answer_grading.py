"""Grades whether a reply gives the FAQ entry that its turn cites, or refuses if it cites none."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Prediction, Snippet, Turn
from ra2fd_jax.metrics import faithfulness
from ra2fd_jax.metrics.english.questions import extract_topic_stems
from ra2fd_jax.metrics.english.sentences import extract_claims
from ra2fd_jax.metrics.overlap import compute_knowledge_f1
from ra2fd_jax.metrics.truncation import is_truncated

VERSION = 2  # Increment whenever a grade could change, so that stored scores are recomputed.
_MIN_RESTATEMENT_F1 = 70  # From this unigram F1, a reply restates the refusal or the knowledge.


class Grade(NamedTuple):
    """A refusal is right on an unanswerable turn, and neither right nor wrong on any other."""

    is_right: bool
    is_declined: bool

    @property
    def is_wrong(self) -> bool:
        return not (self.is_right or self.is_declined)


class AnswerGrader:
    """Grades replies against the knowledge base `snippets`.

    `refusal` is the reply to an unanswerable question. `previous_versions` maps each entry that an
    update changed to its previous version, whose answer is then incorrect.
    """

    def __init__(
        self,
        snippets: Sequence[Snippet],
        refusal: str,
        previous_versions: Mapping[Snippet, Snippet] | None = None,
    ) -> None:
        self.entities, self.refusal = Entities(snippets), refusal
        self._previous_versions = previous_versions or {}
        postings = collections.defaultdict(list)
        for index, stems in enumerate(set(map(_extract_entry_stems, snippets))):
            for stem in stems:
                postings[stem].append(index)
        self._inverted_index = {stem: np.array(indices) for stem, indices in postings.items()}

    def is_refusal(self, reply: str) -> bool:
        """Returns whether `reply` is `refusal` or a close variant of it."""
        if reply == self.refusal:
            return True
        return compute_knowledge_f1(reply, self.refusal) >= _MIN_RESTATEMENT_F1

    def is_gradable(self, turn: Turn) -> bool:
        """Returns False if the knowledge of `turn` is neither an entry nor the refusal."""
        return bool(turn.cited) or turn.knowledge == self.refusal

    def grade_prediction(self, prediction: Prediction, turn: Turn) -> Grade:
        """Grades the reply and, if `prediction` has an `outcome`, the entries that it gives.

        A clarifying question and a reply to small talk count as declining.
        """
        reply = prediction.reply
        if prediction.outcome is None:
            return Grade(self.is_correct(reply, turn), self.is_refusal(reply))
        if prediction.outcome not in ("stored", "generated"):
            return Grade(is_right=not turn.cited, is_declined=True)
        pairs = [(given, cited) for given in prediction.retrieved or () for cited in turn.cited]
        if any(given.answer == cited.answer and cited.answer in reply for given, cited in pairs):
            return Grade(is_right=True, is_declined=False)
        # The text alone would accept a similar answer to another question.
        has_cited_topic = any(_has_same_topic(given, cited) for given, cited in pairs)
        return Grade(has_cited_topic and self.is_correct(reply, turn), is_declined=False)

    def grade_responses(self, replies: Sequence[str], turns: Sequence[Turn]) -> list[bool]:
        """Returns `is_correct` for each reply and its turn."""
        return [self.is_correct(reply, turn) for reply, turn in zip(replies, turns, strict=True)]

    def is_correct(self, reply: str, turn: Turn) -> bool:
        """Returns whether `reply` is faithful, complete, and matches no uncited entry better."""
        if any(reply.split() == snippet.answer.split() for snippet in turn.cited):
            return True
        if not turn.cited or self.is_refusal(reply):
            return not turn.cited and self.is_refusal(reply)
        verdicts = faithfulness.check(reply, turn, self.entities)
        if not faithfulness.passes(reply, verdicts) or self._is_outdated(reply, turn.cited[0]):
            return False
        if all(
            is_truncated(reply, snippet.answer, f"{turn.history[-1]} {snippet.entity}")
            for snippet in turn.cited
        ):
            return False
        claims = faithfulness.mask_entity_names(extract_claims(reply), self.entities)
        entity_stems = extract_topic_stems(" ".join(snippet.entity for snippet in turn.cited))
        reply_stems = extract_topic_stems(claims) - entity_stems
        if not reply_stems:  # For example, "No, they don't."
            knowledge_f1 = compute_knowledge_f1(reply, turn.knowledge)
            return bool(verdicts["yes_no"]) or knowledge_f1 >= _MIN_RESTATEMENT_F1
        cited_stems = frozenset().union(*map(_extract_entry_stems, turn.cited))
        if reply_stems.isdisjoint(cited_stems):
            return False
        covered_count = len(reply_stems & (cited_stems | extract_topic_stems(turn.history[-1])))
        postings = [self._inverted_index[s] for s in reply_stems if s in self._inverted_index]
        max_entry_overlap = np.bincount(np.concatenate(postings)).max() if postings else 0
        return bool(covered_count >= max(max_entry_overlap, len(reply_stems) / 2))

    def _is_outdated(self, reply: str, entry: Snippet) -> bool:
        if (previous_entry := self._previous_versions.get(entry)) is None:
            return False
        previous_f1 = compute_knowledge_f1(reply, previous_entry.answer)
        return previous_f1 > compute_knowledge_f1(reply, entry.answer)


def _has_same_topic(snippet: Snippet, other: Snippet) -> bool:
    if snippet.entity != other.entity:
        return False
    common_stems = extract_topic_stems(snippet.question) & extract_topic_stems(other.question)
    return snippet.answer == other.answer or bool(common_stems - extract_topic_stems(other.entity))


def _extract_entry_stems(snippet: Snippet) -> frozenset[str]:
    stems = extract_topic_stems(f"{snippet.question} {snippet.answer}")
    return stems - extract_topic_stems(snippet.entity)
