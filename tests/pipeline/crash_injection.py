"""Runs the pipeline in a child process that kills itself with SIGKILL during a task."""

import dataclasses
import os
import signal
import sys
import threading

import jax

from ra2fd_jax.pipeline.run_manifest import RunManifest
from tests.pipeline.tiny_run import LORA_OVERRIDES

FILE_EVENTS = ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir")


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(run, compilation_cache_directory, task_name, operation_count, delay_seconds):
    """Dies `delay_seconds` after the task's `operation_count`-th file operation, or at its end."""
    jax.config.update("jax_compilation_cache_dir", compilation_cache_directory)
    original_run_task, file_events = RunManifest.run_task, []

    def count_file_event(event, arguments):
        if event in FILE_EVENTS and str(run.directory) in str(arguments[0]):
            file_events.append(event)
            if len(file_events) == operation_count:
                threading.Timer(delay_seconds, kill_process).start()

    def run_task_and_crash(manifest, task):
        if task.name != task_name:
            return original_run_task(manifest, task)
        sys.addaudithook(count_file_event)
        crashing_task = dataclasses.replace(task, run=lambda: (task.run(), kill_process()))
        return original_run_task(manifest, crashing_task)

    RunManifest.run_task = run_task_and_crash
    run.execute(LORA_OVERRIDES)
