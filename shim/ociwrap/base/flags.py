"""Reads the command line of another program, which is written in Go."""


def go_flags(words: list[str]) -> dict[str, list[str]]:
    """List the values of each flag. A name follows one dash or two."""
    flags: dict[str, list[str]] = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            flags.setdefault(name, []).append(value if has_value else following)
    return flags
