"""The `ra2fd` entry point, which imports only the requested subcommand."""

import importlib
import sys

_COMMAND_DESCRIPTIONS = {
    "train": "train, evaluate and export, as in: ra2fd train --config=demo",
    "update": "fine-tune a finished run on the changes in its FAQ",
    "generate": "add a reply to each turn of a JSON Lines file",
    "chat": "chat with a model in the terminal",
    "serve": "serve a model over an OpenAI-compatible API",
    "evaluate": "score predictions, a model or a retriever",
    "compare": "write one report that compares several runs",
    "ratings": "write or score a sheet for human raters",
    "export": "export a trained stage for transformers, peft or TensorFlow",
}


def main() -> None:
    name = sys.argv[1] if sys.argv[1:] else "--help"
    if name == "--version":
        from importlib.metadata import version

        print(version("ra2fd-jax"))
    elif name in ("-h", "--help", "help"):
        print(_format_usage())
    elif name not in _COMMAND_DESCRIPTIONS:
        sys.exit(f"Error: there is no command {name!r}.\n\n{_format_usage()}")
    else:
        sys.argv[:2] = [f"ra2fd {name}"]
        module = importlib.import_module(f"ra2fd_jax.commands.{name}")
        sys.modules["__main__"].__doc__ = module.__doc__  # absl's --help prints this docstring.
        module.main()


def _format_usage() -> str:
    lines = [f"  {name:<10}{description}" for name, description in _COMMAND_DESCRIPTIONS.items()]
    footer = "ra2fd COMMAND --help lists a command's flags."
    return "\n".join(["Usage: ra2fd COMMAND [--flag=value ...]", "", *lines, "", footer])
