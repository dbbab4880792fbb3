"""What is safe to print."""


def printable(line: str) -> str:
    """A file chooses its names, and must not send control codes to the terminal with them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
