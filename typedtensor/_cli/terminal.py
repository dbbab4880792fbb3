"""What is safe to print."""

import sys

from .. import _errors


def printable(line: str) -> str:
    """`line` with escapes for control codes, and for what the output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return _errors.printable(line).encode(encoding, "backslashreplace").decode(encoding)
