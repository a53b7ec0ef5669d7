import types

from ra2fd_jax.synthesis.paraphrase_generation import generate_paraphrases


def test_only_complete_questions_on_the_first_line_are_parsed():
    completions = [" Any dogs? / No. Cats too? / Is a", " Any dogs?\nFAQ: Wifi?", "", "Why?"]
    prompts = []

    def generate(texts, num_return_sequences, **_):
        prompts.extend(texts)
        return completions[: len(texts) * num_return_sequences]

    entries = [("Pets {0}?", "Yes."), ("Gym?", "No.")]
    paraphrases = generate_paraphrases(types.SimpleNamespace(generate=generate), 6, 0, entries)
    assert paraphrases == [["Any dogs?", "Cats too?"], ["Why?"]]
    assert prompts[0].endswith("FAQ: Pets {0}? Yes.\nWays:")
