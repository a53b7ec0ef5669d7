"""Writes format1.tar.xz. It runs only against commit abba0a0, which defines format 1.

    cd CHECKOUT_OF_abba0a0 && PYTHONPATH=. python PATH/TO/write_format1.py

The archive holds tiny random base models, made-up data, the runs and exports that abba0a0 made
from them, and `expected.json`, which has each run's settings and each export's replies.
"""

import contextlib
import json
import os
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import tokenizers
import torch
import transformers

from ra2fd_jax import Responder
from ra2fd_jax.configs import base, own_data
from ra2fd_jax.errors import Stopped
from ra2fd_jax.files import write_json, write_json_lines
from ra2fd_jax.stages import export, runner
from ra2fd_jax.stages.update import update
from ra2fd_jax.training.step import Update

ARCHIVE = Path(__file__).resolve().with_name("format1.tar.xz")
BUILD_DIRECTORY = Path("/tmp/format1")
FAQ = {
    "Are pets allowed?": "Pets are not allowed.",
    "Is there parking?": "Parking is free.",
    "Is there wifi?": "Wifi costs 5 dollars.",
    "Can children stay?": "Children are welcome.",
}
DRAFT_QUESTION, DRAFT_ANSWER = "Is there a staff code?", "The code is TULIP."
UPDATED_FAQ = {
    "Are pets allowed?": "Pets are not allowed.",
    "Is there wifi?": "Wifi is free.",
    "Can children stay?": "Children are welcome.",
}
CUSTOMERS = ["Ada", "Ben", "Cleo", "Dev"]
TEXT = " ".join([*FAQ, *FAQ.values(), DRAFT_QUESTION, DRAFT_ANSWER, "User: Agent: Knowledge: Hi!"])
HISTORIES = [[question] for question in [*FAQ, DRAFT_QUESTION]]
HISTORIES.append(["Is there wifi?", "Wifi costs 5 dollars.", "Is there parking?"])

COMMON_SETTINGS = {
    "model.name": "models/bart",
    "model.dtype": "float32",
    "train.batch_size": 8,
    "train.epochs": 1,
    "train.min_steps": 200,
    "train.learning_rate": 1e-2,
    "label.candidates": 2,
    "label.decode.num_beams": 2,
    "metrics.meteor": False,
    "metrics.bertscore": "off",
    **{f"{use}decode.max_new_tokens": 40 for use in ("", "label.", "validation.")},
}
TURN_SETTINGS = COMMON_SETTINGS | {
    "data.dir": "data/turns",
    "student.alpha": 0.05,
    "student.margin": 0.5,
    "retrieval.methods": "",
}
FAQ_SETTINGS = COMMON_SETTINGS | {
    "data.knowledge": "data/faq.csv",
    "bi_encoder.name": "models/encoder",
    "retrieval.rerank": 0,
    "compose.writer": "",
    "compose.refusal": "No idea.",
    "export.fallback": "on",
    "teacher.min_steps": 200,
    "student.epochs": 2,
    "student.min_steps": 600,
    "student.batch_size": 8,
    "student.learning_rate": 1e-2,
}
CHAT_SETTINGS = FAQ_SETTINGS | {
    "data.knowledge": "data/faq_with_draft.csv",
    "data.dialogues": "data/chats.jsonl",
    "teacher.min_steps": 500,
}
LORA_SETTINGS = {"train.lora": True, "lora.rank": 4, "export.format": "peft", "inject.epochs": 0}
SARCAT_SETTINGS = {"distil": False, "sar.target": "spans_act_reply", "teacher.cat": True}
# The name of each run, with its data set and its settings.
RUNS = {
    "finished": ("jsonl", TURN_SETTINGS),
    "adapter": ("jsonl", TURN_SETTINGS | LORA_SETTINGS | {"model.name": "models/llama"}),
    "sarcat": ("jsonl", TURN_SETTINGS | SARCAT_SETTINGS | {"data.dir": "data/passages"}),
    "faq": ("own_data", FAQ_SETTINGS),
    "chats": ("own_data", CHAT_SETTINGS),
    "stopped": ("own_data", CHAT_SETTINGS | {"student.min_steps": 40, "teacher.min_steps": 40}),
}
STOP_STEP, UPDATE_ROUNDS = 55, 3  # `STOP_STEP` counts the teacher's steps too.


def save_model(name, model_class, config, tokenizer):
    torch.manual_seed(0)
    model_class.from_config(config).save_pretrained(f"models/{name}")
    tokenizer.save_pretrained(f"models/{name}")


def write_models():
    trainer = tokenizers.ByteLevelBPETokenizer()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator([TEXT], 360, 1, False, special_tokens)
    bpe = json.loads(trainer.to_str())["model"]
    tokenizer = transformers.BartTokenizer(bpe["vocab"], list(map(tuple, bpe["merges"])))
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    stacks = {f"{stack}_{key}": sizes[key] for stack in ("encoder", "decoder") for key in sizes}
    config = transformers.BartConfig(
        vocab_size=len(tokenizer), d_model=16, max_position_embeddings=128, dropout=0.0, **stacks
    )
    save_model("bart", transformers.AutoModelForSeq2SeqLM, config, tokenizer)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 130,
        "initializer_range": 0.3,
    }
    config = transformers.LlamaConfig(bos_token_id=0, pad_token_id=1, eos_token_id=2, **sizes)
    save_model("llama", transformers.AutoModelForCausalLM, config, tokenizer)
    save_model("encoder", transformers.AutoModel, transformers.RobertaConfig(**sizes), tokenizer)


def write_data():
    turns = [{"history": [q], "knowledge": answer, "response": answer} for q, answer in FAQ.items()]
    passage = {"title": "Inn", "spans": [*FAQ.values()]}
    grounded = [
        turn | {"passage": passage, "grounding": [number]} for number, turn in enumerate(turns, 1)
    ]
    for split in ("train", "validation", "test"):
        write_json_lines(Path(f"data/turns/{split}.jsonl"), turns)
        write_json_lines(Path(f"data/passages/{split}.jsonl"), grounded)
    entries = [{"question": question, "answer": answer} for question, answer in FAQ.items()]
    write_json_lines(Path("data/turns/knowledge.jsonl"), entries)
    for name, faq in (("faq", FAQ), ("faq_updated", UPDATED_FAQ)):
        rows = "".join(f"{question},{answer}\n" for question, answer in faq.items())
        Path(f"data/{name}.csv").write_text(f"question,answer\n{rows}")
    rows = "".join(f"{question},{answer},published\n" for question, answer in FAQ.items())
    Path("data/faq_with_draft.csv").write_text(
        f"question,answer,status\n{rows}{DRAFT_QUESTION},{DRAFT_ANSWER},draft\n"
    )
    chats = []
    for customer_index, name in enumerate(CUSTOMERS):
        for entry_id, (question, answer) in enumerate(FAQ.items(), 1):
            reply = f"Hi {name}! {answer} I wrote to {name.lower()}@example.com."
            messages = [{"role": "user", "content": question}, {"role": "agent", "content": reply}]
            # The last customer's chats have no label, so they are linked.
            label = {"knowledge_id": entry_id} if customer_index < len(CUSTOMERS) - 1 else {}
            chats.append({"messages": messages, **label})
    write_json_lines(Path("data/chats.jsonl"), chats)


@contextlib.contextmanager
def stop_after(step_count):
    """Stops the run as SIGTERM does, after `step_count` optimizer steps."""
    run_step = Update.__call__

    def check_stop():
        if counter.call_count >= step_count:
            raise Stopped(15)

    with (
        mock.patch.object(Update, "__call__", autospec=True, side_effect=run_step) as counter,
        mock.patch("ra2fd_jax.stopping.check", check_stop),
        contextlib.suppress(Stopped),
    ):
        yield


def write_runs():
    for name, (data_name, settings) in RUNS.items():
        config = (
            own_data.get_config() if data_name == "own_data" else base.build("jsonl", {}, {}, "")
        )
        config.update_from_flattened_dict(settings)
        with stop_after(STOP_STEP) if name == "stopped" else contextlib.nullcontext():
            runner.run(config, Path("runs", name))
    update(Path("runs/faq"), Path("data/faq_updated.csv"), Path("runs/updated"), UPDATE_ROUNDS)
    export.export_stage(Path("runs/finished"), "teacher", Path("exports/teacher"))


def record_replies():
    replies = {}
    for directory in [*sorted(Path("runs").glob("*/export")), Path("exports/teacher")]:
        responder = Responder.load(directory, "float32")
        knowledge = None
        if responder.blueprint.prompt.uses_knowledge:
            answers = [*FAQ.values()]
            is_sarcat = "passage" in responder.fields
            knowledge = [answers] * len(HISTORIES) if is_sarcat else (answers * 2)[: len(HISTORIES)]
        student = Responder.load(directory, "float32", fallback=False)
        predictions = responder.predict_batch(HISTORIES, knowledge)
        replies[str(directory)] = {
            "knowledge": knowledge,
            "replies": [prediction.reply for prediction in predictions],
            "snippet_ids": [p.snippet and p.snippet.id for p in predictions],
            "replies_without_fallback": student.reply_batch(HISTORIES, knowledge),
        }
    return replies


def reset_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    shutil.rmtree(BUILD_DIRECTORY, ignore_errors=True)
    BUILD_DIRECTORY.mkdir()
    os.chdir(BUILD_DIRECTORY)
    write_models()
    write_data()
    with mock.patch("socket.gethostname", return_value="host"):  # In TensorBoard's file names.
        write_runs()
    runs = {name: {"config": run[0], "settings": run[1]} for name, run in RUNS.items()}
    expected = {"runs": runs, "update_rounds": UPDATE_ROUNDS, "histories": HISTORIES}
    write_json(Path("expected.json"), expected | {"exports": record_replies()})
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=reset_owner)


if __name__ == "__main__":
    main()
