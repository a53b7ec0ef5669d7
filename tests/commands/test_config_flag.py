"""Errors in --config and its overrides are reported without a traceback."""

import pytest

from tests.pipeline.tiny_run import LAUNCH_DIRECTORY, run_script

CONFIG_DIRECTORY = LAUNCH_DIRECTORY.parent / "configs"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["dstc9.py:huge"], "no recipe 'huge'"),
        (["dstc9.py:small,t5"], "recipes 'small' and 't5' conflict"),
        (["dstc9.py", "--config.student.margn=3"], "margn"),
        (["dstc9.py", "--config.train.epochs=many"], "epochs"),
        (["dstc9.py:llama,cross_encoder", "--config.seed=-1"], "seed must be 0 or more, not -1"),
        (["absent.py"], "absent.py"),
    ],
)
def test_an_invalid_flag_gives_a_message_and_no_traceback(flags, expected, tmp_path):
    config_flag = f"--config={CONFIG_DIRECTORY}/{flags[0]}"
    result = run_script("train", config_flag, *flags[1:], cwd=tmp_path)
    assert result.returncode == 1
    assert expected in result.stderr
    assert "Traceback" not in result.stderr


def test_only_an_unknown_override_is_reported_as_an_unknown_setting(tmp_path):
    (path := tmp_path / "experiment.py").write_text("def get_config():\n    return None.seed\n")
    file_error = run_script("train", f"--config={path}").stderr
    assert file_error.startswith(f"Error: {path}, line 2: AttributeError")
    assert "No such setting" not in file_error
    assert "No such setting" in run_script("train", "--config=demo", "--config.sed=1").stderr
