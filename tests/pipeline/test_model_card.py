"""The content of a model card, what it must not disclose, and its code examples."""

import json
import shlex
import shutil
import sys

import huggingface_hub
import jax
import numpy as np
import pytest
from ctranslate2.converters import transformers as converter
from markdown_it import MarkdownIt

from ra2fd_jax.data.records import Passage, Turn
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.pipeline.exporting import export_stage, refresh_model_card
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.runtime import hardware
from ra2fd_jax.storage.files import write_json
from tests.pipeline.exports import export_untrained_model, extract_code_blocks, read_model_card
from tests.pipeline.tiny_run import FAQ

TURN = Turn(
    ("I need a room.", "Try the Maple Inn.", "Is there parking?"),
    "Parking is free.",
    passage=Passage("Inn", ("Pets are not allowed.", "Parking is free.")),
)
NOT_EVALUATED_TEXT = "This model has not been evaluated"


def edit_json(path, modify):
    stored = json.loads(path.read_text())
    modify(stored)
    write_json(path, stored)


def read_front_matter(directory):
    return huggingface_hub.ModelCard.load(directory / "README.md").data.to_dict()


@pytest.fixture
def run_card_examples(tmp_path, monkeypatch, capsys):
    """Runs a card's code blocks unmodified. Returns each one's (output, prompt token ids)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "resolve_compute_dtype", lambda _: "float32")

    def run_examples(start_index=0):
        for command in extract_code_blocks(tmp_path / "export", "sh"):
            monkeypatch.setattr(sys, "argv", shlex.split(command))
            converter.main()
        results = []
        for code in extract_code_blocks(tmp_path / "export", "python")[start_index:]:
            capsys.readouterr()
            exec(code, namespace := {})
            results.append((capsys.readouterr().out.removesuffix("\n"), namespace.get("ids")))
        return results

    return run_examples


@pytest.fixture(scope="module")
def standard_bart(tiny_model, tmp_path_factory):
    """A tiny BART with equal encoder and decoder head counts, like released checkpoints."""
    directory = shutil.copytree(tiny_model("bart"), tmp_path_factory.mktemp("standard") / "bart")
    edit_json(directory / "config.json", lambda config: config.update(decoder_attention_heads=2))
    return directory


@pytest.fixture(scope="module")
def standard_mistral(tiny_model, tmp_path_factory):
    """A tiny Mistral with BOS and UNK tokens, and a sliding window that covers the prompt."""
    directory = shutil.copytree(
        tiny_model("mistral"), tmp_path_factory.mktemp("standard") / "mistral"
    )
    tokens = dict.fromkeys(("bos_token", "unk_token"), "<|end|>")
    edit_json(directory / "tokenizer_config.json", lambda config: config.update(tokens))
    edit_json(directory / "config.json", lambda config: config.update(sliding_window=4096))
    return directory


@pytest.mark.parametrize(
    ("family", "is_teacher"),
    [("bart", False), ("t5", True), ("flan", False), ("llama", True), ("mistral", True)],
)
def test_the_three_examples_produce_the_same_reply(
    tiny_model,
    standard_bart,
    standard_mistral,
    finished_run,
    tmp_path,
    run_card_examples,
    family,
    is_teacher,
):
    model = {"bart": standard_bart, "mistral": standard_mistral}.get(family) or tiny_model(family)
    model_spec = export_untrained_model(
        model, Prompt(is_teacher), tmp_path / "export", finished_run
    )
    (reply, _), *others = run_card_examples()
    assert reply
    assert others == [(reply, model_spec.encode_prompts([TURN])[0].ids)] * 2
    is_causal = family in ("llama", "mistral")
    pipeline = read_front_matter(tmp_path / "export").get("pipeline_tag")
    assert pipeline == ("text-generation" if is_causal else None)


def test_adapter_examples_produce_the_same_reply(
    tiny_model, finished_run, tmp_path, run_card_examples
):
    base_spec, lora_config = ModelSpec.load(tiny_model("llama")), lora.LoraConfig(rank=2)
    adapters = lora_config.init_params(base_spec.checkpoint_config.get_weight_mappings(), 0)
    adapters = jax.tree.map(lambda weights: weights + np.float32(0.02), adapters)
    params = lora.combine_params(adapters, pretrained.load_params(base_spec.checkpoint_config))
    directory = tmp_path / "export"
    model_spec = export_untrained_model(
        base_spec.with_lora(lora_config), Prompt(), directory, finished_run, "peft", params
    )
    (reply, _), other = run_card_examples()
    assert other == (reply, model_spec.encode_prompts([TURN])[0].ids)
    assert read_front_matter(directory)["library_name"] == "peft"
    assert tiny_model("llama") not in read_model_card(directory)


def test_sarcat_examples_reproduce_the_prompt_tokens(
    standard_bart, finished_run, tmp_path, run_card_examples
):
    spec_with_markers = ModelSpec.load(str(standard_bart)).with_markers()
    prompt = PassagePrompt("spans_act_reply", ("tell", "warn_of"))
    model_spec = export_untrained_model(
        spec_with_markers, prompt, tmp_path / "export", finished_run
    )
    transformers_result, ctranslate2_result = run_card_examples(start_index=1)
    assert transformers_result == ctranslate2_result
    assert transformers_result[1] == model_spec.encode_prompts([TURN])[0].ids
    assert "The acts are `tell`, `warn of`." in read_model_card(tmp_path / "export")


def test_the_card_reports_data_scores_and_settings(run_copy):
    report = json.loads((run_copy.directory / "report.json").read_text())
    report["systems"]["student"]["kf1"], report["intervals"]["student"]["kf1"] = 61.24, [55, 67.5]
    write_json(run_copy.directory / "report.json", report)
    refresh_model_card(run_copy.directory)
    text = read_model_card(run_copy.directory / "export")
    for expected in (
        "trained on 160 examples, and its best epoch was selected on 4 validation turns.",
        "4 FAQ entries were injected",
        "| Main scores | teacher | baseline | **student** | description |",
        "| KF1 | 100.0 (100.0 to 100.0) | 100.0 (100.0 to 100.0) | 61.2 (55.0 to 67.5) |",
        f"Measured on {report['hardware']['student']}: teacher, baseline, student.",
        "| `student.margin` | `0.5` |",
        "states incorrect facts as fluently",
        "CTranslate2 cannot run this model",  # Its encoder and decoder head counts differ.
    ):
        assert expected in text
    assert not any(
        private in text for private in (str(run_copy.directory.parent.parent), *FAQ.values())
    )
    assert read_front_matter(run_copy.directory / "export") == {
        "library_name": "transformers",
        "tags": ["ra2fd", "dialogue", "text2text-generation"],
    }


def test_names_are_escaped_and_paths_and_quotations_are_omitted(run_copy):
    base, name = "me/x: [y] #z", "a`b <img src=x> [c](d)\n# e.csv"

    def set_names(stored):
        stored["steps"]["student"]["settings"]["the pretrained model"] = base
        stored["config"]["data"] |= {
            "knowledge": f"/home/secret/{name}",
            "dialogues": "C:\\secret\\*chats*.jsonl",
        }

    notes = [
        "Left out 3 <b>turns (the first: /home/secret (old)/faq.csv, row 2).",
        "The tokenizer cannot spell 秘 密, so 2 examples lose characters.",
        "The tokenizer cannot encode 秘 密, so 3 examples lose characters.",
        "/home/secret/faq.csv has a title.",
        'The title "secret" is skipped.',
    ]
    edit_json(run_copy.directory / "run.json", set_names)
    edit_json(run_copy.directory / "report.json", lambda report: report.update(notes=notes))
    refresh_model_card(run_copy.directory)
    assert read_front_matter(run_copy.directory / "export")["base_model"] == base
    page = MarkdownIt().render(read_model_card(run_copy.directory / "export"))
    assert "<code>a`b &lt;img src=x&gt; [c](d) # e.csv</code>, <code>*chats*.jsonl</code>" in page
    assert "Left out 3 &lt;b&gt;turns.</li>" in page
    assert "cannot spell some characters, so 2 examples" in page
    assert "cannot encode some characters, so 3 examples" in page
    assert "secret" not in page


@pytest.mark.parametrize(
    "modify",
    [
        lambda stored: stored["steps"]["teacher"].update(result="trained again"),
        lambda stored: stored["steps"]["evaluate/teacher"].pop("result"),
        lambda stored: stored["config"]["decode"].update(num_beams=2),
        lambda stored: stored["steps"]["evaluate/teacher"]["summary"]["scores"].update(
            seconds_per_reply=9.0  # Evaluated again, and stopped before the report.
        ),
    ],
)
def test_outdated_scores_are_omitted(run_copy, tmp_path, modify):
    export_stage(run_copy.directory, "teacher", tmp_path / "before")
    assert "| Main scores | **teacher** |" in read_model_card(tmp_path / "before")
    edit_json(run_copy.directory / "run.json", modify)
    export_stage(run_copy.directory, "teacher", tmp_path / "after")
    assert NOT_EVALUATED_TEXT in read_model_card(tmp_path / "after")
    assert "KF1" not in read_model_card(tmp_path / "after")


def test_only_an_unedited_card_of_a_current_export_is_rewritten(run_copy):
    directory, path = run_copy.directory / "export", run_copy.directory / "export" / "README.md"
    refresh_model_card(run_copy.directory)
    original_card = read_model_card(directory)
    (run_copy.directory / "report.json").unlink()
    for edited in (original_card.replace("Limits", "Risks"), original_card + "Mine.\n", ""):
        path.write_text(edited)
        refresh_model_card(run_copy.directory)
        assert read_model_card(directory) == edited
    path.write_text(original_card)
    refresh_model_card(run_copy.directory)
    assert NOT_EVALUATED_TEXT in read_model_card(directory)
    path.unlink()
    edit_json(
        run_copy.directory / "run.json",
        lambda stored: stored["steps"]["student"].update(result="new"),
    )
    refresh_model_card(run_copy.directory)
    assert not path.exists()
    shutil.rmtree(directory)
    refresh_model_card(run_copy.directory)
    assert not directory.exists()
