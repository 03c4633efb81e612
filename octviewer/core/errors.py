"""Errors that are caused by the user's input, as opposed to defects in the program."""

import os


class InputError(Exception):
    """The input cannot be used. The message states the cause in one line."""


def format_user_error(error: BaseException) -> str | None:
    """Return a one-line message, or None if `error` is a defect in the program."""
    if isinstance(error, InputError):
        return " ".join(str(error).splitlines())
    if isinstance(error, OSError):
        cause = os.strerror(error.errno) if error.errno else str(error).partition("\n")[0]
        return f"{error.filename}: {cause}" if error.filename else cause
    return None
