"""The records that every reader produces, independent of the file format."""

import dataclasses
from typing import Literal

# What the answer policy did: used the student's verified wording, used the entry's stored answer,
# asked which entry or entity is meant, declined, or replied to a greeting or a similar message.
Outcome = Literal["generated", "stored", "clarification", "declined", "small_talk"]


@dataclasses.dataclass(frozen=True, slots=True)
class Passage:
    """A section of a document. Its spans are never blank, and are numbered from 1."""

    title: str
    spans: tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Snippet:
    """A retrievable knowledge base entry: an FAQ entry, a sentence or a passage.

    Attributes:
        question: The FAQ question, or the title of a sentence or passage.
        answer: The knowledge text.
        entity: The hotel, product or other entity that the entry describes, or "".
        domain: The category of the entity, or "".
        source_location: The file and position that the entry was read from, for error messages.
        id: Unique within the knowledge base.
        document: Shared by the entries of one entity, page or document, or "".
        passage: The spans of `answer`, if the data set has passages.
        paraphrases: Further questions that `answer` answers.
        url: A link to the source of `answer`, or "".
    """

    question: str
    answer: str
    entity: str = ""
    domain: str = ""
    source_location: str = dataclasses.field(default="", compare=False)
    id: str = dataclasses.field(default="", compare=False)
    document: str = dataclasses.field(default="", compare=False)
    passage: Passage | None = None
    paraphrases: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    url: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Turn:
    """A point in a dialogue at which the system must reply.

    Attributes:
        history: Utterances, oldest first. Speakers alternate, and the last is the user.
        knowledge: The text that the response is grounded in.
        response: The reference reply.
        source_location: The file and position that the turn was read from, for error messages.
        passage: The passage that contains `knowledge`, if the data set has passages.
        grounding: The ascending, 1-based numbers of the spans of `passage` that are `knowledge`.
        act: The dialogue act of the response.
        cited: The snippets that contain `knowledge`.
        subject: The entity or topic that the turn is about.
        choices: If not empty, a retriever ranks these instead of the knowledge base.
    """

    history: tuple[str, ...]
    knowledge: str = ""
    response: str = ""
    source_location: str = dataclasses.field(default="", compare=False)
    passage: Passage | None = None
    grounding: tuple[int, ...] = ()
    act: str = ""
    cited: tuple[Snippet, ...] = dataclasses.field(default=(), compare=False, repr=False)
    subject: str = dataclasses.field(default="", compare=False)
    choices: tuple[Snippet, ...] = dataclasses.field(default=(), compare=False, repr=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Prediction:
    """A model's output for one turn. A field is None if the model does not predict it.

    Attributes:
        reply: The generated text.
        act: The predicted dialogue act.
        grounding: The predicted span numbers, as in `Turn`.
        spans: The texts of those spans.
        unread_spans: The number of spans truncated from the end of an overlong passage.
        retrieved: The retrieved snippets, best first.
        confidence: The probability of the reply under the model or, with an answer policy, the
            probability that the best entry answers the question.
        outcome: What the answer policy did, if there is one. `retrieved` then has the entries
            that the reply gives or asks about.
    """

    reply: str
    act: str | None = None
    grounding: tuple[int, ...] | None = None
    spans: tuple[str, ...] | None = None
    unread_spans: int = 0
    retrieved: tuple[Snippet, ...] | None = None
    confidence: float = dataclasses.field(default=1.0, compare=False)
    outcome: Outcome | None = None

    @property
    def snippet(self) -> Snippet | None:
        """The top-ranked snippet, which the model received as input."""
        return self.retrieved[0] if self.retrieved else None


@dataclasses.dataclass(frozen=True, slots=True)
class TokenizedSource:
    """A turn's source sequence. `spans` has the index range in `ids` of each untruncated span."""

    ids: list[int]
    spans: tuple[range, ...] = ()


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The turns and the knowledge of a data set.

    Attributes:
        train: Training turns.
        validation: Validation turns.
        test: Test turns.
        snippets: The FAQ entries that a student must learn, if any.
        notes: Facts about the data that the report must state.
        injection_notes: Further notes for the report, if `snippets` are injected.
        knowledge_base: The entries that a retriever searches. `data.limit` never reduces it.
        retrieval_notes: Further notes for the report, if retrieval runs.
        has_dialogues: False if the turns are only the FAQ's questions.
        test_questions: The user's own test questions. One that cites nothing is out of scope.
        out_of_scope_questions: The user's examples of what the FAQ does not answer.
        oversized_turns: Turns that are too long for a generator, and are therefore in no split.
            An answer policy still learns from their questions.
    """

    train: list[Turn]
    validation: list[Turn]
    test: list[Turn]
    snippets: list[Snippet] = dataclasses.field(default_factory=list)
    notes: tuple[str, ...] = ()
    injection_notes: tuple[str, ...] = ()
    knowledge_base: list[Snippet] = dataclasses.field(default_factory=list)
    retrieval_notes: tuple[str, ...] = ()
    has_dialogues: bool = True
    test_questions: list[Turn] = dataclasses.field(default_factory=list)
    out_of_scope_questions: tuple[str, ...] = ()
    oversized_turns: list[Turn] = dataclasses.field(default_factory=list)


def make_injection_turn(snippet: Snippet) -> Turn:
    """Returns the knowledge injection example for `snippet` (RA2FD eq. 3).

    The question is a user utterance, so that the input resembles the student's prompts.
    """
    question = ", ".join(filter(None, (snippet.domain, snippet.entity, snippet.question)))
    return Turn((question,), snippet.answer, snippet.answer, snippet.source_location)
