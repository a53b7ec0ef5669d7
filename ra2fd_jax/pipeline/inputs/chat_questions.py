"""Selects the questions in chat logs that identify their FAQ entry without any context."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from ra2fd_jax.answering.resolution.question_extraction import extract_clauses
from ra2fd_jax.answering.word_lists import WORD_PATTERN, extract_content_stems, is_content_word
from ra2fd_jax.data.custom.message_masking import PublicText
from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.metrics.english.questions import extract_questions, extract_topic_stems
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT, replace_entity_with_slot
from ra2fd_jax.selection.entries import remove_entity_name
from ra2fd_jax.synthesis.question_sets import normalize_text

QuestionsById = Mapping[str, Sequence[str]]  # By snippet id.

_MAX_QUESTION_LENGTH = 200  # In characters. A longer message describes one customer's case.
_MAX_QUESTIONS_PER_SNIPPET = 50
_MIN_FOLLOW_UP_WORDS = 4
_MIN_QUESTIONS_PER_WORD = 3
_NON_LATIN_QUESTION_MARKS = "\uff1f\u061f"
_IDENTIFIER_PATTERN = re.compile(r"\d{3}|[a-z]\d", re.IGNORECASE)
_CONTEXT_REFERENCE = re.compile(
    r"^\W*(?:and|or|but|so|then)\b|\b(?:what|how) about\b"
    r"|\b(?:it|its|that|this|these|those|them|ones?|too|instead|else|same)\b",
    re.IGNORECASE,
)


def collect_chat_questions(turns: Iterable[Turn], snippets: Sequence[Snippet]) -> QuestionsById:
    """Returns the self-contained last utterances of the `turns` that cite one of `snippets`."""
    snippet_ids, entities = {snippet.id for snippet in snippets}, Entities(snippets)
    questions = collections.defaultdict(list)
    for turn in turns:
        has_one_entry = len({(snippet.entity, snippet.answer) for snippet in turn.cited}) == 1
        if has_one_entry and turn.cited[0].id in snippet_ids and _is_self_contained(turn, entities):
            questions[turn.cited[0].id].append(" ".join(turn.history[-1].split()))
    return {
        snippet_id: subsample_evenly([*texts], _MAX_QUESTIONS_PER_SNIPPET)
        for snippet_id, texts in drop_ambiguous_questions(questions, snippets).items()
    }


def redact_chat_questions(questions: QuestionsById, snippets: Sequence[Snippet]) -> QuestionsById:
    """Removes the private details that masking misses, since an export holds `questions` as text.

    The statements around a question are removed. A question is dropped if its topic may have been
    in them, if it has an identifier or a full name that is not in `snippets`, or if it has a
    content word that is neither in `snippets` nor in several different questions.
    """
    public_words, redacted_questions = PublicText(snippets).words, {}
    for snippet in (snippet for snippet in snippets if snippet.id in questions):
        texts = (_remove_statements(text, snippet) for text in questions[snippet.id])
        redacted_questions[snippet.id] = [
            text for text in texts if text and not _has_private_word(text, public_words)
        ]
    common_questions = _drop_rare_questions(redacted_questions, public_words)
    return drop_ambiguous_questions(common_questions, snippets)


def drop_ambiguous_questions(
    questions: QuestionsById, snippets: Sequence[Snippet]
) -> QuestionsById:
    """Removes duplicates, and each question that its entity also has for another answer."""
    cited_entities = {snippet.entity for snippet in snippets if snippet.id in questions}
    entities, answers_by_key = Entities(snippets), collections.defaultdict(set)
    keys = {}
    for snippet in (snippet for snippet in snippets if snippet.entity in cited_entities):
        for text in snippet.question, *snippet.paraphrases, *questions.get(snippet.id, ()):
            nameless_text = remove_entity_name(text, snippet.entity, snippet.domain, entities)
            keys[snippet.id, text] = key = snippet.entity, normalize_text(nameless_text)
            answers_by_key[key].add(snippet.answer)
    unambiguous_questions = {
        snippet_id: [
            text
            for text in dict.fromkeys(texts)
            if len(answers_by_key[keys[snippet_id, text]]) == 1
        ]
        for snippet_id, texts in questions.items()
    }
    return {snippet_id: texts for snippet_id, texts in unambiguous_questions.items() if texts}


def _remove_statements(utterance: str, snippet: Snippet) -> str:
    """Returns "" if there are statements, and the rest has no topic word of `snippet`."""
    clauses = extract_clauses(utterance)
    if len(clauses) <= 1:
        return utterance
    text = " ".join(utterance[c.start : c.end] for c in clauses if c.is_question)
    faq_stems = extract_topic_stems(" ".join([snippet.question, *snippet.paraphrases]))
    topic_stems = faq_stems - extract_topic_stems(snippet.entity)
    return text if topic_stems & extract_topic_stems(text) else ""


def _drop_rare_questions(questions: QuestionsById, public_words: frozenset[str]) -> QuestionsById:
    """A word that few questions have, such as a name or an illness, may describe one customer."""
    public_stems = extract_content_stems(" ".join(public_words))
    distinct_texts = {text.casefold() for texts in questions.values() for text in texts}
    counts = collections.Counter(s for text in distinct_texts for s in extract_content_stems(text))
    rare_stems = {stem for stem, count in counts.items() if count < _MIN_QUESTIONS_PER_WORD}
    rare_stems -= public_stems
    return {
        snippet_id: [text for text in texts if rare_stems.isdisjoint(extract_content_stems(text))]
        for snippet_id, texts in questions.items()
    }


def _has_private_word(text: str, public_words: frozenset[str]) -> bool:
    words = [word.removesuffix("'s") for word in WORD_PATTERN.findall(text)]
    new_words = {word for word in words if word.casefold() not in public_words}
    names = {word for word in new_words if word.istitle() and is_content_word(word.lower())}
    has_full_name = any(map(names.issuperset, itertools.pairwise(words)))
    return has_full_name or any(map(_IDENTIFIER_PATTERN.search, new_words))


def _is_self_contained(turn: Turn, entities: Entities) -> bool:
    """Whether the last utterance asks one question, whose topic is not left to earlier turns."""
    utterance, snippet = turn.history[-1], turn.cited[0]
    if len(utterance) > _MAX_QUESTION_LENGTH:
        return False
    question_count = max(
        len(extract_questions(utterance)), sum(map(utterance.count, _NON_LATIN_QUESTION_MARKS))
    )
    text = replace_entity_with_slot(utterance, snippet.entity, entities).replace(ENTITY_SLOT, "")
    names_other_entity = any(
        max(mention.coverage_by_entity.values()) == 1 for mention in entities.find_mentions(text)
    )
    if question_count != 1 or names_other_entity or not (stems := extract_topic_stems(text)):
        return False
    faq_text = " ".join([snippet.question, *snippet.paraphrases])
    if len(turn.history) == 1 or stems & extract_topic_stems(faq_text):
        return True
    return len(text.split()) >= _MIN_FOLLOW_UP_WORDS and not _CONTEXT_REFERENCE.search(text)
