"""The installed `ra2fd` command."""

import re
import subprocess
import sys
from pathlib import Path

from tests.pipeline.tiny_run import LAUNCH_DIRECTORY

ENTRY_POINT = Path(sys.executable).with_name("ra2fd")


def run_entry_point(directory, *arguments):
    command = [sys.executable, "-X", "importtime", ENTRY_POINT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=directory)


def test_help_lists_every_command_and_imports_neither_jax_nor_transformers(tmp_path):
    usage = run_entry_point(tmp_path, "--help").stdout
    commands = re.findall(r"^  (\w+)  ", usage, re.MULTILINE)
    assert set(commands) == {path.stem for path in LAUNCH_DIRECTORY.glob("*.py")}
    for command in commands:
        result = run_entry_point(tmp_path, command, "--help")
        assert re.search(r"^  --\w+: ", result.stdout, re.MULTILINE)
        assert not re.search(r"\| +(jax|transformers)$", result.stderr, re.MULTILINE)


def test_a_bundled_config_is_located_by_name_from_any_directory(tmp_path):
    result = run_entry_point(tmp_path, "train", "--config", "dstc9:tiny")
    assert "dstc9 has no recipe 'tiny'" in result.stderr
    result = run_entry_point(tmp_path, "train", "--config=dstc")
    assert "nor a bundled config: demo, dstc9" in result.stderr


def test_tokenizers_and_tensorboard_are_imported_without_torch():
    code = (
        "import sys; from ra2fd_jax.commands.launcher import import_without_torch; "
        "import_without_torch('transformers', 'tensorboardX'); "
        "from transformers import AutoTokenizer; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
