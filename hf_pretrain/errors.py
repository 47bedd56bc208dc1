"""The error for a user's mistake."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

_SHOWN_CHARACTERS = 300
_MOST_CHOICES_LISTED = 20


class InputError(ValueError):
    """Something that the caller can fix. The message names the cause and the fix; the command line exits 2."""


class FormError(InputError):
    """A line in a form that no reader knows. The message shows that line, and guesses at no cause."""

    def __init__(self, where: str, problem: str, line: str) -> None:
        super().__init__(where, problem, line)

    def __str__(self) -> str:
        where, problem, line = self.args
        line = line.strip()
        if len(line) > _SHOWN_CHARACTERS:
            line = f"{line[:_SHOWN_CHARACTERS]}..."
        return f"{where}: {problem}. It reads:\n  {line}"


def suggestion(given: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error about a name that may be misspelt. It may be empty."""
    names = sorted(known)
    close_names = get_close_matches(given, names, n=1)
    if close_names:
        return f" Did you mean {close_names[0]!r}?"
    if 0 < len(names) <= _MOST_CHOICES_LISTED:
        return f" Choose from: {', '.join(names)}."
    return ""


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, then the one that caused it, and so on."""
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__ or cause.__context__


def cause_of(error: BaseException) -> str:
    """Return one line that says what went wrong in another library."""
    for cause in causes(error):
        # The first line of the Hub's errors is only a request id.
        response = getattr(cause, "response", None)
        if response is not None:
            message = getattr(cause, "server_message", None) or getattr(response, "reason_phrase", "")
            one_line = " ".join(message.split()).rstrip(".")
            return f"the Hub answered {response.status_code}: {one_line}"
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[0]
