"""Writes an export's README.md: what the model is, its scores, and how to call it."""

import hashlib
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import jinja2

from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY, POLICY_FILE
from ra2fd_jax.models.hf.checkpoint_config import GENERATION_CONFIG_FILE
from ra2fd_jax.pipeline.reporting.card_facts import POLICY_STAGE, read_policy_facts, read_run_facts
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE, read_prompt_file
from ra2fd_jax.report.columns import GRADE_COLUMNS, Column, group_columns
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.report.systems import TEST_QUESTIONS_GROUP, get_role
from ra2fd_jax.saved_model.support import GRAPH_FILE
from ra2fd_jax.storage.files import write_atomically
from ra2fd_jax.storage.json_files import read_json

CARD_FILE = "README.md"
# Part of the stored format: with other wording, existing cards would count as edited.
_CHECKSUM_LINE = "<!-- Written by ra2fd-jax, which leaves an edited card alone. {} -->\n"


def write_model_card(export_directory: Path, run_directory: Path, stage: str) -> None:
    """Writes the card of the export of `stage`, unless the user has edited the existing card.

    `stage` is "fallback" for an export that has only an answer policy.
    """
    if is_model_card_edited(export_directory):
        return
    if stage == POLICY_STAGE:
        facts = read_policy_facts(run_directory)
        template_name, front_matter = "lookup_card.md.jinja", _render_policy_front_matter(facts)
    else:
        facts = _read_model_facts(export_directory)
        generation_config, has_policy = facts["generation_config"], facts["has_policy"]
        facts |= read_run_facts(run_directory, stage, generation_config, has_policy)
        template_name, front_matter = "card.md.jinja", _render_front_matter(facts)
    text = _TEMPLATES.get_template(template_name).render(facts, front_matter=front_matter)
    with write_atomically(export_directory / CARD_FILE) as temporary_path:
        temporary_path.write_bytes(_append_checksum(f"{text.rstrip()}\n\n".encode()))


def is_model_card_edited(export_directory: Path) -> bool:
    """Whether a card exists whose last line is not the checksum of its content."""
    path = export_directory / CARD_FILE
    if not path.exists():
        return False
    card = path.read_bytes()
    return card != _append_checksum(card[: -len(_append_checksum(b""))])


def _append_checksum(content: bytes) -> bytes:
    return content + _CHECKSUM_LINE.format(hashlib.sha256(content).hexdigest()[:16]).encode()


def _read_model_facts(export_directory: Path) -> dict[str, Any]:
    """Reads only the export's JSON files, since an adapter's base model may be unavailable."""
    library, model_config, is_causal = "tensorflow", {}, False
    if (adapter_path := export_directory / "adapter_config.json").exists():
        library, is_causal = "peft", read_json(adapter_path)["task_type"] == "CAUSAL_LM"
    elif not (export_directory / GRAPH_FILE).exists():
        library, model_config = "transformers", read_json(export_directory / "config.json")
        is_causal = model_config["architectures"][0].endswith("CausalLM")
    prompt, policy = read_prompt_file(export_directory / PROMPT_FILE)
    policy_path = export_directory / POLICY_DIRECTORY / POLICY_FILE
    return {
        "has_policy": policy_path.exists(),
        "policy_uses_student": policy_path.exists() and read_json(policy_path)["uses_student"],
        "library": library,
        "model_config": model_config,
        "is_causal": is_causal,
        "is_chat": is_causal and (export_directory / "chat_template.jinja").exists(),
        "is_sarcat": isinstance(prompt, PassagePrompt),
        "prompt": prompt,
        "uses_knowledge": prompt.uses_knowledge,
        "fallback_threshold": policy.fallback_threshold if policy else 0,
        "abstention_threshold": policy.abstention_threshold if policy else 0,
        "generation_config": read_json(export_directory / GENERATION_CONFIG_FILE),
    }


def _render_front_matter(facts: dict[str, Any]) -> str:
    tags = ["ra2fd", "dialogue"]
    if not facts["is_causal"]:
        tags.append("text2text-generation")  # The Hub has a tag for this task, but no pipeline.
    if facts["is_sarcat"]:
        tags.append("sarcat")
    return huggingface_hub.ModelCardData(
        base_model=facts["base_model"] or None,
        library_name=facts["library"],
        pipeline_tag="text-generation" if facts["is_causal"] else None,
        tags=tags,
    ).to_yaml()


def _render_policy_front_matter(facts: dict[str, Any]) -> str:
    base_model, tags = facts["base_model"] or None, ["ra2fd", "faq"]
    return huggingface_hub.ModelCardData(base_model=base_model, tags=tags).to_yaml()


def _list_score_tables(report: dict[str, Any]) -> list[tuple[str, list[Column], dict[str, Any]]]:
    tables = group_columns(report["systems"].values())
    return [(title, columns, report) for title, columns in tables.items()]


def _format_code_span(value: object) -> str:
    text = replace_unprintable(str(value))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", replace_unprintable(text))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ra2fd_jax.pipeline.reporting"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(
    code=_format_code_span, escape_markdown=_escape_markdown, get_role=get_role
)
_TEMPLATES.globals.update(
    GRADE_COLUMNS=GRADE_COLUMNS,
    TEST_QUESTIONS_GROUP=TEST_QUESTIONS_GROUP,
    list_score_tables=_list_score_tables,
)
