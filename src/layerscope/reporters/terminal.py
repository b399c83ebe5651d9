"""The terminal that reports are printed on."""

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means that a gate failed."""
        self.quiet = True
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    """Names from a capture stay text: it reads no markup, and highlights nothing."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
