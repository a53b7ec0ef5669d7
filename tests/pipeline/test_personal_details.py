"""A complete run on chats with personal details, a private note and a draft."""

from ra2fd_jax import load_config, run_pipeline
from ra2fd_jax.pipeline.runner import dry_run
from ra2fd_jax.storage.files import write_json_lines
from tests.pipeline.tiny_run import FAQ, TINY_OVERRIDES, read_rows

CUSTOMERS = ["Ingeborg", "Tomoyuki", "Oluwaseun"]
SECRETS = [*CUSTOMERS, "@post.example", "7946 0999", "chargeback", "JUNIPERCODE"]


def write_faq_and_chats(directory):
    entries = [{"question": "Staff code?", "answer": "It is JUNIPERCODE.", "draft": True}]
    entries += [{"question": question, "answer": answer} for question, answer in FAQ.items()]
    write_json_lines(directory / "faq.jsonl", entries)
    chats = []
    for name in CUSTOMERS:
        for entry_id, entry in enumerate(entries, 1):
            reply = f"Hello {name}! {entry['answer']} A copy went to {name}@post.example."
            messages = [
                {"role": "user", "content": f"I'm {name}, 020 7946 0999. {entry['question']}"},
                {"role": "agent", "content": "Expect a chargeback.", "private": True},
                {"role": "agent", "content": reply},
            ]
            chats.append({"messages": messages, "knowledge_id": entry_id})
    write_json_lines(directory / "chats.jsonl", chats)


def test_no_file_of_a_run_contains_private_content(tiny_model, tiny_encoder, tmp_path):
    write_faq_and_chats(tmp_path)
    overrides = {
        "model.name": tiny_model("bart", weight_std=0.05),
        "bi_encoder.name": tiny_encoder(),
        "data.knowledge": str(tmp_path / "faq.jsonl"),
        "data.dialogues": str(tmp_path / "chats.jsonl"),
        "compose.writer": "",
        "inject.epochs": 0,
        "teacher.min_steps": 20,
        "student.epochs": 1,
        "student.min_steps": 4,
        "student.alpha": 0,
        "label.candidates": 2,
        "label.decode.num_beams": 2,
        "policy.steps": 0,
        "baseline.epochs": 1,
        "baseline.min_steps": 1,
    }
    config = load_config("own_data", overrides=TINY_OVERRIDES | overrides)
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    summary = dry_run(config, output_directory / "run", records_path=output_directory / "records")
    run_pipeline(config, output_directory / "run")
    assert "Masked 3 distinct email addresses" in summary
    labels = read_rows(output_directory / "run/label/labels.jsonl")
    assert labels
    assert all(label["response"] == f"Hello! {label['knowledge']}" for label in labels)
    contents = {path: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}
    assert output_directory / "run/export/README.md" in contents
    assert output_directory / "run/export/policy/entries.jsonl" in contents
    for path, content in (contents | {"summary": summary.encode()}).items():
        assert not [text for text in SECRETS if text.lower().encode() in content.lower()], path
