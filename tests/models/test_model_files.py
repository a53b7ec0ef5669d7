"""Files that are missing, damaged or unsupported, and the modes of those that are written."""

import json
import os
import re
import shutil
import stat
import sys
from pathlib import Path

import huggingface_hub
import pytest
import transformers

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from tests import tiny_models
from tests.mock_hub import serve_hub

FORMAT1_ARCHIVE = Path(__file__).parents[1] / "stored_formats" / "format1.tar.xz"
EXPORT_FILES = ["ra2fd.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="module")
def format1_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    shutil.unpack_archive(FORMAT1_ARCHIVE, directory, filter="data")
    return directory


@pytest.fixture
def format1_runs(format1_directory, monkeypatch):
    monkeypatch.chdir(format1_directory)  # The runs name their pretrained models by relative paths.
    return format1_directory / "runs"


def write_export(model, directory):
    model_spec = ModelSpec.load(model).with_generation_config(Prompt())
    model_spec.save_merged(pretrained.load_params(model_spec.checkpoint_config), directory)
    return directory


def copy_without(source, destination, *filenames):
    shutil.copytree(source, destination)
    for filename in filenames:
        (destination / filename).unlink()
    return str(destination)


def edit_json(path, **changes):
    """A value of None removes the key."""
    content = json.loads(path.read_text()) | changes
    removed = [key for key, value in changes.items() if value is None]
    path.write_text(json.dumps({key: content[key] for key in content if key not in removed}))


def assert_one_line_error(name, pattern):
    with pytest.raises(InputError, match=pattern) as raised:
        pretrained.open_params(ModelSpec.load(str(name)).checkpoint_config)
    assert "\n" not in str(raised.value) and "tiktoken" not in str(raised.value)


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_written_files_have_the_umask_mode(tiny_model, tmp_path, monkeypatch, umask):
    model = tiny_model("mistral")
    monkeypatch.setattr(pretrained, "_MAX_SHARD_BYTES", 100_000)
    previous_umask = os.umask(umask)
    try:
        export = write_export(model, tmp_path / "export")
    finally:
        os.umask(previous_umask)
    assert len(list(export.glob("*.safetensors"))) > 1
    assert {stat.S_IMODE(path.stat().st_mode) for path in export.iterdir()} == {0o666 & ~umask}
    assert stat.S_IMODE(export.stat().st_mode) == 0o777 & ~umask


@pytest.mark.parametrize("kind", ["t5", "mistral"])
def test_every_missing_or_truncated_file_of_an_export_is_reported(
    tiny_model, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr(pretrained, "_MAX_SHARD_BYTES", 100_000)
    export = write_export(tiny_model(kind), tmp_path / "export")
    assert (export / "chat_template.jinja").exists() == (kind == "mistral")
    for path in list(export.iterdir()):
        content = path.read_bytes()
        path.unlink()
        assert_one_line_error(export, re.escape(path.name))
        for length in (0, len(content) // 2):
            path.write_bytes(content[:length])
            assert_one_line_error(export, re.escape(path.name))
        path.write_bytes(content)
    assert ModelSpec.load(str(export)).prompt == Prompt()


@pytest.mark.parametrize("filename", EXPORT_FILES)
@pytest.mark.parametrize(
    "directory", ["finished/export", "sarcat/export", "adapter/export", "faq/student/model"]
)
def test_a_missing_file_of_a_format1_model_is_reported(format1_runs, tmp_path, directory, filename):
    name = copy_without(format1_runs / directory, tmp_path / "copy", filename)
    assert_one_line_error(name, f"is missing {filename}, which")


@pytest.mark.parametrize("filename", ["adapter_config.json", "ra2fd_base.json"])
def test_a_missing_adapter_file_is_reported(format1_runs, tmp_path, filename):
    name = copy_without(format1_runs / "adapter/export", tmp_path / "copy", filename)
    assert_one_line_error(name, f"is missing {filename}, which")


def test_the_model_card_identifies_an_export_without_its_prompt_and_generation_files(
    format1_runs, tmp_path
):
    name = copy_without(format1_runs / "finished/export", tmp_path / "copy", *EXPORT_FILES[:2])
    assert_one_line_error(name, r"is missing ra2fd\.json, generation_config\.json")


def test_a_format1_fallback_needs_its_retriever_but_not_its_teacher(format1_runs, tmp_path):
    name = copy_without(format1_runs / "faq/export", tmp_path / "copy")
    shutil.rmtree(Path(name, "fallback/teacher"))
    assert Responder.load(name, "float32").policy
    shutil.rmtree(Path(name, "fallback/retriever"))
    with pytest.raises(InputError, match="fallback/retriever is missing"):
        Responder.load(name, "float32")


@pytest.mark.parametrize(
    "card", ["", "Uses `chat_template.jinja`.\n<!-- Written by ra2fd-jax, which leaves -->"]
)
def test_a_missing_chat_template_is_detected_without_the_file_list(tiny_model, tmp_path, card):
    export = write_export(tiny_model("mistral"), tmp_path / "export")
    edit_json(export / "ra2fd.json", tokenizer_files=None)
    if card:
        (export / "README.md").write_text(card)
    assert ModelSpec.load(str(export)).tokenizer.has_chat_template
    (export / "chat_template.jinja").unlink()
    assert_one_line_error(export, r"is missing chat_template\.jinja")


def test_plain_checkpoints_need_no_export_files(tiny_model, format1_runs, tmp_path):
    name = copy_without(tiny_model("bart"), tmp_path / "plain", "generation_config.json")
    assert ModelSpec.load(name).resolve_generation_config().eos_token_id == 2
    # An export that transformers has saved again, with its card.
    export, derived = format1_runs / "finished/export", tmp_path / "derived"
    tiny_models.load_reference_model(export).save_pretrained(derived)
    transformers.AutoTokenizer.from_pretrained(export).save_pretrained(derived)
    shutil.copy(export / "README.md", derived)
    assert ModelSpec.load(str(derived)).resolve_generation_config().max_new_tokens == 40


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_hub_export_never_loads_without_its_prompt_file(format1_runs, tmp_path, has_listing):
    export = format1_runs / "faq/export"
    with serve_hub(tmp_path / "hub_cache") as hub:
        hub.publish("someone/export", export)
        if has_listing:
            huggingface_hub.snapshot_download("someone/export", ignore_patterns="ra2fd.json")
        else:  # As transformers leaves the cache.
            for filename in ["config.json", "model.safetensors", *EXPORT_FILES[1:]]:
                huggingface_hub.hf_hub_download("someone/export", filename)
        hub.set_offline()
        assert_one_line_error("someone/export", r"ra2fd\.json is not cached")
        hub.set_offline(False)
        responder = Responder.load("someone/export", "float32")
        assert responder.policy
        assert responder.model_spec.fallback_policy == ModelSpec.load(str(export)).fallback_policy


@pytest.mark.parametrize(
    ("filename", "changes"),
    [
        ("config.json", {"d_model": "wide"}),
        ("config.json", {"encoder_attention_heads": 0}),
        ("tokenizer.json", {"model": None}),
        ("tokenizer_config.json", {"eos_token": 5}),
    ],
)
def test_valid_json_with_invalid_content_is_reported(tiny_model, tmp_path, filename, changes):
    directory = Path(shutil.copytree(tiny_model("bart"), tmp_path / "model"))
    edit_json(directory / filename, **changes)
    assert_one_line_error(directory, re.escape(filename))


@pytest.mark.parametrize("content", ["{}", '{"weight_map": {"a": 1}}', "[]"])
def test_a_damaged_shard_index_is_reported(tiny_model, tmp_path, content):
    name = copy_without(tiny_model("bart"), tmp_path / "model", "model.safetensors")
    Path(name, "model.safetensors.index.json").write_text(content)
    assert_one_line_error(name, r"model\.safetensors\.index\.json")


@pytest.mark.parametrize(
    ("filename", "key"),
    [
        ("adapter_config.json", "r"),
        ("adapter_config.json", "lora_alpha"),
        ("ra2fd_base.json", "fingerprint"),
    ],
)
def test_a_damaged_adapter_config_is_reported(tiny_model, tmp_path, filename, key):
    ModelSpec.load(tiny_model("llama")).with_lora(LoraConfig(2, 4, 0.0)).save(tmp_path)
    edit_json(tmp_path / filename, **{key: None})
    assert_one_line_error(tmp_path, f'{filename}: "{key}" is missing')


def test_a_legacy_config_cannot_hide_an_unsupported_setting(tiny_model, tmp_path):
    name = copy_without(tiny_model("bart"), tmp_path / "model", "generation_config.json")
    edit_json(Path(name, "config.json"), num_beams=4, num_beam_groups=2)
    with pytest.raises(InputError, match="not supported: num_beam_groups"):
        ModelSpec.load(name).resolve_generation_config()


def test_a_byt5_tokenizer_is_rejected_with_the_cause(tiny_model, tmp_path):
    name = copy_without(tiny_model("t5"), tmp_path / "model", *EXPORT_FILES[2:])
    transformers.ByT5Tokenizer().save_pretrained(name)
    assert_one_line_error(name, "ByT5Tokenizer is not supported")


def test_a_sentencepiece_model_names_the_missing_package(tiny_model, tmp_path, monkeypatch):
    name = copy_without(tiny_model("t5"), tmp_path / "model", *EXPORT_FILES[2:])
    Path(name, "spiece.model").write_bytes(b"\n\x0e\n\x05<pad>")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert_one_line_error(name, r"spiece\.model .* pip install sentencepiece")


@pytest.mark.download
def test_a_sentencepiece_model_without_tokenizer_json_gives_the_same_ids(tmp_path):
    pytest.importorskip("sentencepiece")
    for filename in ("config.json", "spiece.model"):
        shutil.copy(huggingface_hub.hf_hub_download("google-t5/t5-small", filename), tmp_path)
    texts = ["Is there a .csv file?", "Café ½ {x} </s>"]
    assert Tokenizer(str(tmp_path)).encode(texts) == Tokenizer("google-t5/t5-small").encode(texts)
    os.truncate(tmp_path / "spiece.model", 100_000)
    assert_one_line_error(tmp_path, r"spiece\.model is damaged")
