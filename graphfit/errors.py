"""The errors that callers may catch. The command line prints their message and exits 2."""

from collections.abc import Iterable

from graphfit.wording import printable


class GraphfitError(Exception):
    """Base of every error that graphfit raises on purpose. Each argument is one line of the message."""

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


class InputError(GraphfitError):
    """A file, name or option cannot be used. The message names it and the cause."""


class ToolchainError(GraphfitError):
    """A runtime, vendor toolchain or device is missing, crashed or did not answer."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A suffix for a message that offers the nearest valid name, or nothing if none is near."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f"; did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def first_line(error: BaseException | str, limit: int = 300) -> str:
    """A library's error, short enough to sit inside one of our messages."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 3] + "..."
