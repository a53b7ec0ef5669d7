"""The own_data:lookup recipe: an answer policy without a generator, its export and its updates."""

import dataclasses
import json

import pytest

from ra2fd_jax import InputError, ModelSpec, Responder, load_config
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.knowledge_update import update_run
from ra2fd_jax.pipeline.runner import dry_run
from ra2fd_jax.pipeline.stages import fallback
from ra2fd_jax.storage.files import write_json_lines
from tests.mock_hub import serve_hub
from tests.pipeline.tiny_run import FAQ, TinyRun, read_report, write_faq

PETS, PARKING, WIFI, CHILDREN = FAQ
CHAT_TOPICS = {PETS: "dog", PARKING: "car", WIFI: "laptop", CHILDREN: "son"}
OUT_OF_SCOPE_QUESTION = "Is there a pool?"


class LookupRun(TinyRun):
    """`model_directory` is the encoder."""

    def make_config(self, overrides=None):
        settings = {
            "policy.encoder": self.model_directory,
            "policy.steps": 2,
            "model.dtype": "float32",
            "data.knowledge": self.data_directory / "faq.jsonl",
            "data.dialogues": self.data_directory / "chats.jsonl",
            "data.out_of_scope": self.data_directory / "out_of_scope.txt",
        }
        return load_config("own_data", "lookup", settings | (overrides or {}))


def get_replies(export_directory, questions):
    return Responder.load(export_directory).reply_batch([[question] for question in questions])


def read_examples(run_directory):
    """Returns the chat questions by FAQ question, and the out-of-scope questions."""
    data = PolicyData.read(run_directory / "policy")
    questions = {row.question: data.chat_questions.get(row.id) for row in data.snippets}
    return questions, data.out_of_scope_questions


@pytest.fixture(scope="module", autouse=True)
def _forbid_generators():
    def fail(name, *arguments, **options):
        pytest.fail(f"The generator {name!r} was loaded.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelSpec, "load", fail)
        yield


@pytest.fixture(scope="module")
def lookup_run(tiny_encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lookup")
    write_faq(directory / "faq.jsonl", FAQ)
    (directory / "out_of_scope.txt").write_text(f"{OUT_OF_SCOPE_QUESTION}\n")
    chats = [
        {"history": [f"Can I bring {article} {topic}?"], "response": FAQ[question]}
        | {"knowledge_id": number}
        for number, (question, topic) in enumerate(CHAT_TOPICS.items(), 1)
        for article in ("my", "our", "a", "the", "their")
    ]
    write_json_lines(directory / "chats.jsonl", chats)
    run = LookupRun(tiny_encoder(), directory, directory / "run")
    run.execute()
    return run


def test_the_run_builds_evaluates_and_exports_only_the_policy(lookup_run):
    tasks = ["fallback", "export", "evaluate/export", "evaluate/lookup"]
    assert list(lookup_run.read_result_ids()) == tasks
    assert read_report(lookup_run.directory)["systems"].keys() == {"export", "lookup"}
    export_directory = lookup_run.directory / "export"
    assert {path.name for path in export_directory.glob("[!.]*")} == {"policy", "README.md"}
    assert get_replies(export_directory, FAQ) == list(FAQ.values())
    assert not lookup_run.get_rerun_stages()


def test_the_selector_has_the_training_questions_and_the_out_of_scope_examples(lookup_run):
    questions, out_of_scope_questions = read_examples(lookup_run.directory)
    assert sum(map(len, questions.values())) == 16  # Four of the 20 chats are held out.
    assert out_of_scope_questions == (OUT_OF_SCOPE_QUESTION,)
    assert get_replies(lookup_run.directory / "export", questions[WIFI][:1]) == [FAQ[WIFI]]


def test_a_dry_run_estimates_the_policy(lookup_run, tmp_path):
    summary = dry_run(lookup_run.make_config(), tmp_path / "run")
    assert "Knowledge: 4 snippets" in summary and "Time on" in summary
    with pytest.raises(InputError, match=r"cannot use policy\.encoder"):
        dry_run(lookup_run.make_config({"policy.encoder": tmp_path}), tmp_path / "run")
    with pytest.raises(InputError, match=r"'student', which is disabled because model\.name is"):
        dry_run(lookup_run.make_config(), tmp_path / "run", ["student"])


def test_a_new_reply_or_threshold_keeps_the_selector(lookup_run, tmp_path, monkeypatch):
    run = lookup_run.copy_to(tmp_path / "run")
    overrides = {"compose.refusal": "No idea.", "policy.threshold": 1.0}
    with pytest.raises(InputError, match=r"(?s)policy\.threshold was .*--overwrite"):
        run.execute(overrides, ["fallback"])
    monkeypatch.setattr(fallback, "build_selector", None)
    run.execute(overrides, ["export"], overwrite=True)
    assert get_replies(run.directory / "export", [PETS, "zzz"]) == [FAQ[PETS], "No idea."]
    for name in "encoder/model.safetensors", "index.safetensors", "examples.json":
        before, after = (r.directory / "policy" / name for r in (lookup_run, run))
        assert after.read_bytes() == before.read_bytes()


def test_the_export_command_writes_and_replaces_a_policy(lookup_run, tmp_path):
    for overwrite in False, True:
        assert export_stage(lookup_run.directory, None, tmp_path / "out", overwrite) == "fallback"
    assert get_replies(tmp_path / "out", FAQ) == list(FAQ.values())
    assert not (tmp_path / "out/policy/examples.json").exists()
    with pytest.raises(InputError, match="'peft' needs a generator"):
        export_stage(lookup_run.directory, None, tmp_path / "peft", format="peft")
    with pytest.raises(InputError, match="has only an answer policy"):
        export_stage(lookup_run.directory, "student", tmp_path / "student")
    other_run = lookup_run.copy_to(tmp_path / "run")
    with pytest.raises(InputError, match="is not an export"):
        export_stage(lookup_run.directory, None, other_run.directory, overwrite=True)


def test_an_update_serves_changed_answers_and_never_a_removed_one(lookup_run, tmp_path):
    files_before, old_questions = lookup_run.read_files(), read_examples(lookup_run.directory)[0]
    second_directory, third_directory = tmp_path / "v2", tmp_path / "v3"
    with pytest.raises(InputError, match="No entries were added, changed or removed"):
        update_run(
            lookup_run.directory, lookup_run.data_directory / "faq.jsonl", tmp_path / "v1", 1
        )
    faq = {WIFI: "Wifi is free.", PETS: FAQ[PETS], CHILDREN: FAQ[CHILDREN]}
    path = write_faq(tmp_path / "faq.jsonl", faq)
    assert "1 changed, 1 removed" in update_run(lookup_run.directory, path, second_directory, 1)
    removed_questions = [PARKING, *old_questions[PARKING]]
    assert read_examples(second_directory) == (
        {question: old_questions[question] for question in faq},
        (OUT_OF_SCOPE_QUESTION, *removed_questions),
    )
    export_directory = second_directory / "export"
    assert set(get_replies(export_directory, [WIFI, *old_questions[WIFI]])) == {"Wifi is free."}
    refusal = lookup_run.make_config().compose.refusal
    assert set(get_replies(export_directory, removed_questions)) == {refusal}
    texts = [path.read_text() for path in export_directory.rglob("*.json*")]
    assert not [text for text in texts if FAQ[WIFI] in text or FAQ[PARKING] in text]
    assert lookup_run.read_files() == files_before

    faq |= {PARKING: "Parking costs 9 dollars.", OUT_OF_SCOPE_QUESTION: "The pool is open."}
    assert "2 added" in update_run(second_directory, write_faq(path, faq), third_directory, 1)
    assert get_replies(third_directory / "export", faq) == list(faq.values())
    assert {PARKING, OUT_OF_SCOPE_QUESTION}.isdisjoint(read_examples(third_directory)[1])


def test_a_removed_question_is_declined_only_for_its_entity(lookup_run):
    snippets = [
        dataclasses.replace(row, entity=entity, id=f"{entity} {row.id}")
        for entity in ("Maple Inn", "Harbor Lodge")
        for row in PolicyData.read(lookup_run.directory / "policy").snippets
    ]
    data = PolicyData(snippets).carry_over(snippets[1:])
    spec = fallback.PolicySpec.from_config(lookup_run.make_config(), data, uses_student=False)
    histories = [[f"Are pets allowed at the {name}?"] for name in ("Maple Inn", "Harbor Lodge")]
    removed, kept = spec.build_policy().answer(histories)
    assert (removed.outcome, kept.reply) == ("declined", FAQ[PETS])


def test_the_encoder_is_pinned_and_is_the_only_model(lookup_run, tiny_encoder, tmp_path):
    run = LookupRun("owner/encoder", lookup_run.data_directory, tmp_path / "run")
    overrides = {"data.dialogues": "", "policy.steps": 0}
    with serve_hub(tmp_path / "hub_cache") as hub:
        commit = hub.publish("owner/encoder", tiny_encoder())
        run.execute(overrides)
        hub.publish("owner/encoder", tiny_encoder("roberta"))
        assert not run.get_rerun_stages(overrides)
    pins = json.loads((run.directory / "run.json").read_text())["model_pins"]
    assert pins == {"owner/encoder": f"owner/encoder@{commit}"}
