"""Telling that two texts are the same task, so that none is both trained and tested on."""


def wording(text: str) -> str:
    """`text` less what a copy may differ in: letter case, spacing and the closing mark."""
    return " ".join(word.rstrip(".?!") for word in text.casefold().split())
