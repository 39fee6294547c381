"""Reads a text file that a user has written."""

import codecs
from pathlib import Path

from skerry.errors import InputError

BLANKS = " \t\u00a0\u200b\ufeff"


def read_text(path: Path, what: str, errors: str = "strict") -> str:
    try:
        stored = path.read_bytes()
        is_wide = stored.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return stored.decode("utf-16" if is_wide else "utf-8-sig", errors)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {what} {path} ({error}); name a UTF-8 text file") from error
