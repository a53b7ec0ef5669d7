import pytest
import transformers

from ra2fd_jax.data.records import Snippet, Turn, make_injection_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE, read_prompt_file, write_prompt_file
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

TEACHER_PROMPT = Prompt(uses_knowledge=True)
TURN = Turn(("pets", "the inn", "the cafe"), "no dogs", source_location="chats.jsonl, line 3")


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return Tokenizer(tiny_model("t5"))


def test_only_the_teacher_prompt_includes_the_knowledge(tokenizer):
    history = "User: pets Agent: the inn User: the cafe"
    assert Prompt().format_turns([TURN], tokenizer, 512) == [history]
    assert TEACHER_PROMPT.format_turns([TURN], tokenizer, 512) == [f"Knowledge: no dogs {history}"]


def test_truncation_drops_the_oldest_utterances_and_keeps_knowledge_and_query(tokenizer):
    length = len(tokenizer.tokenize_phrase("Agent: the inn User: the cafe"))
    texts = [
        Prompt(True, history_tokens).format_turns([TURN], tokenizer, 512)[0]
        for history_tokens in (length, length - 1, 1)
    ]
    assert texts[0] == "Knowledge: no dogs Agent: the inn User: the cafe"
    assert texts[1] == texts[2] == "Knowledge: no dogs User: the cafe"


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_history_is_truncated_to_max_length(tiny_model, kind):
    tokenizer = Tokenizer(tiny_model(kind))
    turn = Turn(("Is there parking?",) * 99, "Yes.")
    for max_length in range(40, 70):
        (source,) = TEACHER_PROMPT.encode_turns([turn], tokenizer, max_length)
        assert max_length - 20 < len(source.ids) <= max_length


def test_turn_that_does_not_fit_raises_with_its_source_location(tokenizer):
    with pytest.raises(
        InputError, match=r"chats.jsonl, line 3: the knowledge and last .* at most 9"
    ):
        TEACHER_PROMPT.encode_turns([TURN], tokenizer, 9)
    with pytest.raises(InputError, match="row 1: a text is over 100,000 characters"):
        Prompt().encode_turns([Turn(("a" * 100_001,), source_location="row 1")], tokenizer, 512)


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_special_tokens_in_input_text_are_escaped(tiny_model, kind):
    reference = transformers.AutoTokenizer.from_pretrained(tiny_model(kind))
    tokenizer = Tokenizer(tiny_model(kind))
    assert tokenizer.encode(["Is there wifi?"]) == reference(["Is there wifi?"]).input_ids
    (ids,) = tokenizer.tokenize(["a </s> b<pad> <s>"])
    assert not {reference.eos_token_id, reference.pad_token_id, reference.bos_token_id} & set(ids)
    assert "/s> b" in tokenizer.decode([ids])[0]


def test_unknown_characters_depend_on_the_vocabulary(tiny_model, tokenizer):
    texts = ["a {b}\n", "中 c"]
    assert tokenizer.find_unknown_characters(texts) == {"{", "}", "中"}
    assert Tokenizer(tiny_model("bart")).find_unknown_characters(texts) == set()


def test_prompt_file_round_trips_and_rejects_a_newer_format(tmp_path):
    write_prompt_file(Prompt(True, 99), tmp_path)
    assert read_prompt_file(tmp_path / PROMPT_FILE) == (Prompt(True, 99), None)
    (tmp_path / PROMPT_FILE).write_text('{"format": 3}')
    with pytest.raises(InputError, match="newer"):
        read_prompt_file(tmp_path / PROMPT_FILE)


def test_injection_query_includes_the_domain_and_the_entity():
    turn = make_injection_turn(Snippet("Pets?", "No.", entity="Maple Inn", domain="hotel"))
    assert (turn.history, turn.response) == (("hotel, Maple Inn, Pets?",), "No.")
    assert make_injection_turn(Snippet("Pets?", "No.", domain="taxi")).history == ("taxi, Pets?",)
