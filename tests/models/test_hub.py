"""Loads models from a mock Hugging Face Hub: revisions, the cache and access errors."""

import json
import shutil

import huggingface_hub
import peft
import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained, weight_files
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.storage import hub_repos
from tests import tiny_models
from tests.mock_hub import serve_hub

REPO = "someone/model"


@pytest.fixture
def hub(tmp_path):
    with serve_hub(tmp_path / "hub_cache") as hub:
        yield hub


@pytest.fixture(scope="module")
def sharded_model(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sharded") / "model"
    shutil.copytree(tiny_model("mistral"), directory, ignore=shutil.ignore_patterns("model.*"))
    tiny_models.load_reference_model(tiny_model("mistral")).save_pretrained(
        directory, max_shard_size="100KB"
    )
    assert len(list(directory.glob("*.safetensors"))) > 1
    return directory


def assert_same_model(name, directory):
    actual, expected = ModelSpec.load(name), ModelSpec.load(str(directory))
    assert (
        actual.checkpoint_config.hf_generation_config
        == expected.checkpoint_config.hf_generation_config
    )
    assert actual.tokenizer.encode_targets(["Hello there"]) == expected.tokenizer.encode_targets(
        ["Hello there"]
    )
    params = [pretrained.load_params(model.checkpoint_config) for model in (actual, expected)]
    tiny_models.assert_trees_close(*params, rtol=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("owner/name", ("owner/name", None)),
        ("owner/name@v1.0", ("owner/name", "v1.0")),
        ("t5-small@refs/pr/4", ("t5-small", "refs/pr/4")),
        ("/home/ann@example/absent", ("/home/ann@example/absent", None)),
    ],
)
def test_split_revision(name, expected):
    assert hub_repos.split_revision(name) == expected


def test_a_directory_with_an_at_sign_is_not_a_hub_name(tiny_model, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = shutil.copytree(tiny_model("bart"), "owner/name@v1")
    assert hub_repos.split_revision(name) == (name, None)
    assert hub_repos.pin_revision(name) == name
    assert_same_model(name, tiny_model("bart"))
    assert not hub.request_paths


def test_a_revision_selects_all_files(tiny_model, hub):
    commit = hub.publish(REPO, tiny_model("bart"))
    hub.publish(REPO, tiny_model("llama"), ref="refs/pr/1")
    pinned = hub_repos.pin_revision(REPO)
    assert pinned == f"{REPO}@{commit}" == hub_repos.pin_revision(pinned)
    latest = hub.publish(REPO, tiny_model("t5"))
    assert_same_model(pinned, tiny_model("bart"))
    assert_same_model(f"{REPO}@refs/pr/1", tiny_model("llama"))
    assert_same_model(REPO, tiny_model("t5"))
    assert Tokenizer(pinned).tokenize_phrase("Hello") == Tokenizer(
        tiny_model("bart")
    ).tokenize_phrase("Hello")
    hub.set_offline()
    assert hub_repos.pin_revision(REPO) == f"{REPO}@{latest}"
    assert_same_model(pinned, tiny_model("bart"))


def test_find_directory_uses_the_revision(hub, tmp_path):
    source = tmp_path / "repo" / "fallback" / "file.txt"
    source.parent.mkdir(parents=True)
    for ref in ("v1", "main"):
        source.write_text(ref)
        hub.publish(REPO, tmp_path / "repo", ref)
    assert (hub_repos.find_directory(f"{REPO}@v1", "fallback") / "file.txt").read_text() == "v1"


@pytest.mark.parametrize(
    ("name", "message"),
    [(f"{REPO}@v9", "has no branch, tag or commit 'v9'"), ("someone/absent", "HTTP 404")],
)
def test_an_unknown_repository_or_revision_is_reported(tiny_model, hub, name, message):
    hub.publish(REPO, tiny_model("bart"))
    for load in (ModelSpec.load, pretrained.load_checkpoint_config):
        with pytest.raises(InputError, match=message):
            load(name)


def test_an_adapter_keeps_its_base_revision(tiny_model, hub, tmp_path):
    commit = hub.publish(REPO, tiny_model("llama"))
    adapter = tmp_path / "adapter"
    ModelSpec.load(REPO).with_lora(LoraConfig(2, 4, 0.0)).save(adapter)
    config = peft.PeftConfig.from_pretrained(adapter)
    assert (config.base_model_name_or_path, config.revision) == (REPO, commit)
    hub.publish(REPO, tiny_model("llama", weight_std=0.2))
    assert ModelSpec.load(str(adapter)).checkpoint_config.name == f"{REPO}@{commit}"
    # A base model that has moved to a directory has no revision.
    path = adapter / "adapter_config.json"
    moved = json.loads(path.read_text()) | {"base_model_name_or_path": tiny_model("llama")}
    path.write_text(json.dumps(moved))
    assert ModelSpec.load(str(adapter)).checkpoint_config.name == tiny_model("llama")


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize("denial", [None, "GatedRepo", "RepoNotFound"])
def test_a_snapshot_loads_offline_and_after_401(sharded_model, hub, denial, has_listing):
    hub.publish(REPO, sharded_model)
    huggingface_hub.snapshot_download(REPO)
    if not has_listing:  # As in a cache that huggingface_hub 0.x wrote.
        shutil.rmtree(next(hub.cache_directory.glob("*/trees")))
        huggingface_hub._tree_cache._IN_MEMORY_TREE_CACHE.clear()
    hub.denial = denial
    hub.set_offline(not denial)
    assert_same_model(REPO, sharded_model)


def test_an_uncached_gated_model_is_an_error(tiny_model, hub):
    hub.publish(REPO, tiny_model("bart"))
    hub.denial = "GatedRepo"
    with pytest.raises(InputError, match=r"HTTP 401.*hf auth login"):
        ModelSpec.load(REPO)


@pytest.mark.parametrize(
    "filename", ["generation_config.json", "chat_template.jinja", "tokenizer_config.json"]
)
def test_an_optional_file_that_exists_is_never_skipped(sharded_model, hub, filename):
    hub.publish(REPO, sharded_model)
    huggingface_hub.snapshot_download(REPO, ignore_patterns=filename)
    hub.set_offline()
    with pytest.raises(InputError, match=f"{filename} is not cached"):
        ModelSpec.load(REPO)


def test_a_404_without_an_error_code_means_that_the_file_is_absent(sharded_model, hub):
    hub.publish(REPO, sharded_model)
    hub.sends_error_codes = False
    assert hub_repos.find_file(REPO, "model.safetensors") is None
    assert weight_files.find_weights(REPO).name == weight_files.SHARD_INDEX_FILE
