"""Picks the command, and turns errors into one line and an exit status."""

import argparse
import codecs
import gc
import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module

from layerscope import __version__
from layerscope.cli import commands
from layerscope.cli.messages import say
from layerscope.errors import LayerscopeError

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

_PLAIN = dict(zip("µ»…→±×−–█▉▊▋▌▍▎▏▁▂▃▄▅▆▇", "u>~>~x--#####   ..::==#", strict=True))

EXAMPLES = """examples:
  layerscope demo                            see a report, with no set-up
  layerscope run model.tflite                how fast is this model here?
  layerscope record -o run.pipe -- ./my_app  profile a program as it is
  layerscope report run.pipe                 where does the time go?
  layerscope explain run.pipe                why is that layer slow?
  layerscope diff before.pipe after.pipe     did my change make it worse?
"""


def command_names() -> list[str]:
    return sorted(
        file[:-3] for file in os.listdir(commands.__path__[0]) if file.endswith(".py") and file[0] != "_"
    )


def build_parser(
    names: Iterable[str], parser_class: type[argparse.ArgumentParser] = argparse.ArgumentParser
) -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = parser_class(
        prog="layerscope",
        description="The open profiler for neural networks on Arm devices.",
        epilog=EXAMPLES,
        formatter_class=raw,
    )
    parser.add_argument("--version", action="version", version=f"layerscope {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        module = import_module(f"{commands.__name__}.{name}")
        summary, _, details = (module.__doc__ or "").partition("\n\n")
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, epilog=details, formatter_class=raw
        )
        module.configure(subparser)
        subparser.set_defaults(run=module.run, parser=subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status 1 means that a gate failed, so no error may end with it."""
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        # Python flushes again at exit, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except KeyboardInterrupt:
        return INTERRUPTED
    except LayerscopeError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
    except MemoryError:
        return _fail("there is not enough memory for this input")
    except SystemExit:
        raise
    except BaseException as error:  # a panic in Polars is not an Exception
        return _fail(_describe_crash(error))


def _run(argv: Sequence[str]) -> int:
    names = command_names()
    _replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("layerscope", _plain_text)
        sys.stdout.reconfigure(errors="layerscope")
    parser = build_parser(argv[:1] if argv and argv[0] in names else names)
    args = _parse(parser, argv)
    if "run" not in args:
        parser.print_help()
        return BAD_INPUT
    status: int = args.run(args)
    sys.stdout.flush()
    return status


def _describe_crash(error: BaseException) -> str:
    import traceback

    if os.environ.get("LAYERSCOPE_TRACEBACK"):
        traceback.print_exception(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"internal error at {place.filename}:{place.lineno}: {error!r}. "
        "To see more, set LAYERSCOPE_TRACEBACK=1."
    )


def console_main() -> int:
    """The installed command."""
    # Importing Polars makes so many objects that searching them for cycles takes a tenth of a small report.
    gc.set_threshold(200_000)
    is_gate = sys.platform == "linux" and sys.argv[1:2] in (["diff"], ["report"], ["run"])
    status = BAD_INPUT
    try:
        if is_gate:
            _force_exit_status(BAD_INPUT)
        status = main()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else BAD_INPUT
    except (MemoryError, ImportError):  # there is not even the memory to start, or to describe an error
        os.write(2, b"layerscope: there is not enough memory\n")
        os._exit(BAD_INPUT)
    if is_gate:
        _force_exit_status(status)
    # Python would otherwise search all of Polars for cycles before it exits.
    gc.freeze()
    return status


def _force_exit_status(status: int) -> None:
    """Makes C's exit() end with this status. The latest call wins.

    NumPy's OpenBLAS calls exit(1) when memory runs out, which would read as a failed gate.
    """
    # A small Python for a board may lack ctypes, or a C library that it can open.
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Lets options stand between files, which argparse refuses in a subcommand."""
    args, rest = parser.parse_known_args(argv)
    if not rest:
        return args
    # A program's own arguments must keep their order.
    if "parser" not in args or "command" in args:
        getattr(args, "parser", parser).error(f"unrecognized arguments: {' '.join(rest)}")
    command: argparse.ArgumentParser = args.parser
    return command.parse_intermixed_args(argv[1:])


def _replace_closed_streams() -> None:
    """Python has None for a stream that was closed at the start, as by `>&-`."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
            # In a recorded program, the profiler's socket would otherwise take the stream's place.
            os.set_inheritable(getattr(sys, name).fileno(), True)


def _plain_text(error: UnicodeError) -> tuple[str, int]:
    """Stands in for what the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_PLAIN.get(char, "?") for char in error.object[error.start : error.end]), error.end


def _fail(message: str) -> int:
    say(message)
    return BAD_INPUT
