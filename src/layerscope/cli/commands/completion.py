"""Print a script that lets your shell complete layerscope's commands and options.

examples:
  eval "$(layerscope completion bash)"    in this shell; or keep it, in a folder that exists:
  layerscope completion bash > ~/.local/share/bash-completion/completions/layerscope
  layerscope completion zsh > ~/.zfunc/_layerscope
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

_PATHS = ("FILE", "DIR", "OUT", "HTML")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(args: argparse.Namespace) -> int:
    import shtab

    from layerscope.cli.main import build_parser, command_names

    print(shtab.complete(build_parser(command_names(), _CompletingParser), args.shell))
    return 0


class _CompletingParser(argparse.ArgumentParser):
    """Marks each argument that takes a path, so that the shell offers files for it."""

    def add_argument(self, *args: Any, **options: Any) -> Any:
        return _add_marked(super().add_argument, *args, **options)

    def add_argument_group(self, *args: Any, **options: Any) -> Any:
        group: Any = super().add_argument_group(*args, **options)
        group.add_argument = partial(_add_marked, group.add_argument)
        return group


def _add_marked(add_argument: Callable[..., Any], *args: Any, **options: Any) -> Any:
    import shtab

    action = add_argument(*args, **options)
    if action.choices is None and (not action.option_strings or action.metavar in _PATHS):
        action.complete = shtab.FILE
    return action
