"""Failures inside libraries are translated into advice."""

from pathlib import Path

import jax
import pytest

from ra2fd_jax.commands.error_messages import format_user_error


def test_a_full_disk_is_recognized_also_as_the_cause_of_another_error():
    with pytest.raises(OSError) as raised:
        Path("/dev/full").write_text("x")
    wrapper = ValueError("Could not save")
    wrapper.__cause__ = raised.value
    assert "Free some space" in format_user_error(raised.value) == format_user_error(wrapper)


def test_an_out_of_memory_error_names_the_keys_to_change():
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        jax.numpy.zeros((2**24, 2**24)).block_until_ready()
    assert "raise --config.train.accumulation" in format_user_error(raised.value)


def test_any_other_error_has_no_message():
    assert format_user_error(ValueError("a bug")) == ""
