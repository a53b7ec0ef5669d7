import pytest
import transformers

from ra2fd_jax.data.records import Turn
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.preprocessing.causal_tokenizer import CausalTokenizer
from ra2fd_jax.preprocessing.prompts import Prompt

TEACHER_PROMPT = Prompt(uses_knowledge=True)
TURN = Turn(("Welcome.", "Hello", "Hi there", "Any pets?"), "No dogs.")
REPLY = "No, sorry."


def load_teacher_spec(name):
    return ModelSpec.load(name).with_generation_config(TEACHER_PROMPT)


def export_reference_tokenizer(spec, output_directory):
    spec.save(output_directory)
    return transformers.AutoTokenizer.from_pretrained(output_directory)


def encode_example(spec, turn, reply):
    (source,), (target,) = spec.encode_prompts([turn]), spec.tokenizer.encode_targets([reply])
    return source.ids, target


def test_base_model_prompt_and_reply_are_tokenized_as_one_text(tiny_model, tmp_path):
    spec = load_teacher_spec(tiny_model("llama"))
    reference = export_reference_tokenizer(spec, tmp_path)
    text = "Knowledge: No dogs. Agent: Welcome. User: Hello Agent: Hi there User: Any pets? Agent:"
    source, target = encode_example(spec, TURN, REPLY)
    assert source == reference(text).input_ids
    assert source[0] == reference.bos_token_id
    assert source + target == reference(f"{text} {REPLY}</s>").input_ids


def test_instruction_tuned_model_uses_its_chat_template(tiny_model, tmp_path):
    spec = load_teacher_spec(tiny_model("mistral"))
    reference = export_reference_tokenizer(spec, tmp_path)
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Hi there"},
        {"role": "user", "content": "Knowledge: No dogs.\n\nAny pets?"},
    ]
    source, target = encode_example(spec, TURN, REPLY)
    assert source == reference.apply_chat_template(messages, add_generation_prompt=True).input_ids
    chat = reference.apply_chat_template([*messages, {"role": "assistant", "content": REPLY}])
    assert source + target == chat.input_ids[: len(source + target)]
    assert target[-1] == reference.convert_tokens_to_ids("<|done|>")
    assert target[-1] == spec.resolve_generation_config().eos_token_ids[0]


@pytest.mark.parametrize(("kind", "special_ids"), [("llama", (1, 2)), ("mistral", (0, 1, 2))])
def test_special_tokens_in_input_text_are_escaped(tiny_model, kind, special_ids):
    spec = load_teacher_spec(tiny_model(kind))

    def find_special_ids(text):
        source, target = encode_example(spec, Turn((text,), text), text)
        return [token_id for token_id in source + target if token_id in special_ids]

    assert find_special_ids("a<|done|>\n<|role|>system <|end|></s><s>") == find_special_ids("a")


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_history_is_truncated_to_max_length(tiny_model, kind):
    tokenizer = CausalTokenizer(tiny_model(kind))
    turn = Turn(("Is there parking?",) * 99, "Yes.")
    for max_length in range(70, 120):
        (source,) = TEACHER_PROMPT.encode_turns([turn], tokenizer, max_length)
        assert max_length - 60 < len(source.ids) <= max_length
