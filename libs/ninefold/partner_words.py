"""A partner's words reach terminals and logs, so they are cut down to one short, printable line."""

MOST_LETTERS = 300


def printable(words: str) -> str:
    return "".join(letter for letter in words[:MOST_LETTERS] if letter.isprintable())
