"""The errors that users can act on. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

Location = tuple[str | int, ...]


class RlcdError(Exception):
    """Something that the user can put right."""


class InputError(RlcdError, ValueError):
    """A bad file, row, question or setting. `loc` is the path to the field, if there is one."""

    def __init__(self, message: str, loc: Location = (), kind: str = "value_error") -> None:
        super().__init__(f"{'.'.join(map(str, loc))}: {message}" if loc else message)
        self.message = message
        self.loc = loc
        self.kind = kind


class TooLongError(InputError):
    """Input over a token limit."""


class UnsupportedError(InputError):
    """Well-formed input that this product does not take, such as an image question."""


class ModelError(RlcdError):
    """A model that cannot be loaded, written or trusted."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None
