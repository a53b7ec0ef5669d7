"""Parses Wizard of Wikipedia's dialogues and candidate passages in ParlAI's layout."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ra2fd_jax.data.histories import Utterance
from ra2fd_jax.data.records import Passage, Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    check_type,
    enumerate_with_locations,
    get_field,
    get_string_list_field,
    read_json,
)

_NO_KNOWLEDGE_MARKER = "no_passages_used"


class WikipediaPage:
    """A Wikipedia passage and its snippets. One instance serves every turn that retrieved it."""

    def __init__(self, title: str, sentences: tuple[str, ...]) -> None:
        self.passage = Passage(title, tuple(filter(None, sentences)))

    @functools.cached_property
    def sentence_snippets(self) -> tuple[Snippet, ...]:
        title = self.passage.title
        return tuple(
            Snippet(title, sentence, id=f"{title}/{number}", document=title)
            for number, sentence in enumerate(self.passage.spans, 1)
        )

    @functools.cached_property
    def passage_snippet(self) -> Snippet:
        title, text = self.passage.title, " ".join(self.passage.spans)
        return Snippet(title, text, id=title, document=title, passage=self.passage)


class WowDialogue:
    """One dialogue. Every `index`, including `wizard_indices`, refers to `utterances`."""

    def __init__(
        self,
        fields: Any,
        source_location: str,
        make_page: Callable[[str, tuple[str, ...]], WikipediaPage],
    ) -> None:
        self._fields, self._source_location, self._make_page = fields, source_location, make_page
        self._rows = enumerate_with_locations(
            get_field(fields, "dialog", list, source_location), "turn", source_location
        )
        self.utterances = [_parse_utterance(row, location) for location, row in self._rows]
        self.topic = get_field(fields, "chosen_topic", str, source_location).strip()
        self.wizard_indices = [
            index for index, utterance in enumerate(self.utterances) if not utterance.from_user
        ]

    def get_source_location(self, index: int) -> str:
        return self._rows[index][0]

    def get_knowledge(self, index: int) -> str:
        """Returns the sentence that the wizard checked, or "" if there is none."""
        return self._get_checked_item(index, "checked_sentence")[1]

    def get_checked_titles(self, index: int) -> tuple[str, str]:
        """Returns the checked passage's title, and the title in the checked sentence's key."""
        key, _ = self._get_checked_item(index, "checked_sentence")  # Such as "self_Red_hair_2".
        return self._get_checked_item(index, "checked_passage")[1], " ".join(key.split("_")[1:-1])

    def get_candidate_pages(self, index: int) -> dict[str, WikipediaPage]:
        """Returns the wizard's candidates by title: the topic, then the last two retrievals."""
        topic_sentences = get_string_list_field(
            self._fields, "chosen_topic_passage", self._source_location
        )
        passages = [(self.topic, topic_sentences)]
        for row_location, row in reversed(self._rows[:index][-2:]):
            retrieved = get_field(row, "retrieved_passages", list, row_location)
            passages += [
                (title.strip(), get_string_list_field(entry, title, location))
                for location, entry in enumerate_with_locations(retrieved, "passage", row_location)
                for title in check_type(entry, dict, location)
            ]
        pages: dict[str, WikipediaPage] = {}
        for title, sentences in passages:
            pages.setdefault(title, self._make_page(title, sentences))
        return {title: page for title, page in pages.items() if page.passage.spans}

    def _get_checked_item(self, index: int, field_name: str) -> tuple[str, str]:
        """Returns the key and text of a one-item object. The text is "" if nothing was checked."""
        row_location, row = self._rows[index]
        location = f'{row_location}: "{field_name}"'
        items = check_type(row.get(field_name) or {}, dict, location).items()
        key, value = next(iter(items), ("", ""))
        text = check_type(value, str, f"{location}'s value")
        return key, "" if text == _NO_KNOWLEDGE_MARKER else text.strip()


def read_wow_dialogues(path: Path) -> list[WowDialogue]:
    """Reads one split file of ParlAI's release."""
    make_page = functools.cache(WikipediaPage)
    rows = enumerate_with_locations(read_json(path), "dialogue", str(path))
    return [WowDialogue(fields, location, make_page) for location, fields in rows]


def collect_sentence_snippets(pages: dict[str, WikipediaPage]) -> tuple[Snippet, ...]:
    """Returns one snippet per sentence of `pages`, in order."""
    return tuple(snippet for page in pages.values() for snippet in page.sentence_snippets)


def _parse_utterance(row: Any, location: str) -> Utterance:
    speaker = get_field(row, "speaker", str, location)
    role = speaker.rpartition("_")[2].lower()
    if role not in ("wizard", "apprentice"):
        raise InputError(
            f'{location}: "speaker" must end in Wizard or Apprentice, not "{speaker}".'
        )
    return Utterance(role == "apprentice", get_field(row, "text", str, location))
