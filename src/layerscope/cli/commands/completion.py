"""Print a script that lets your shell complete layerscope's commands and options.

examples:
  eval "$(layerscope completion bash)"    in this shell; or keep it, in a folder that exists:
  layerscope completion bash > ~/.local/share/bash-completion/completions/layerscope
  layerscope completion zsh > ~/.zfunc/_layerscope
"""

import argparse

_PATHS = ("FILE", "DIR", "OUT", "HTML")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(args: argparse.Namespace) -> int:
    import shtab

    from layerscope.cli.main import build_parser, command_names

    parser = build_parser(command_names())
    for group in parser._actions:
        for command in group.choices.values() if isinstance(group.choices, dict) else ():
            for action in command._actions:
                if action.choices is None and (not action.option_strings or action.metavar in _PATHS):
                    action.complete = shtab.FILE
    print(shtab.complete(parser, args.shell))
    return 0
