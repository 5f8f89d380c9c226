"""Shell-style patterns without `re`, which costs more to import than all of `create`."""


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def literal(text: str) -> str:
    """Write the pattern that matches only this text, in a form that a policy takes."""
    parts = [f"[{char}]" if char in "*?[," or not char.isprintable() else char for char in text]
    for end in (0, -1) if parts else ():  # a policy's values are trimmed
        parts[end] = "[ ]" if parts[end] == " " else parts[end]
    return "".join(parts)


def can_be_written(text: str) -> bool:
    """Test whether a policy or a spec can name this text, which bytes beyond UTF-8 rule out."""
    return bool(text) and not any("\ud800" <= char <= "\udfff" for char in text)


def matches_any(patterns: list[str], text: str) -> bool:
    return any(matches(pattern, text) for pattern in patterns)


def covers(patterns: list[str], path: str) -> bool:
    """Test whether a clean path, or a directory above it, matches. `*` stops at a slash."""
    parts = path.split("/")
    wanted = (pattern.rstrip("/").split("/") for pattern in patterns)
    return any(len(one) <= len(parts) and all(map(matches, one, parts)) for one in wanted)


def matches(pattern: str, text: str) -> bool:
    """Match text as fnmatch.fnmatchcase does, so `*` matches slashes too."""
    if not is_pattern(pattern):
        return pattern == text
    at = position = 0
    # Only the latest star is ever retried, so hostile text cannot make this exponential.
    after_star = star_position = -1
    while position < len(text):
        if pattern[at : at + 1] == "*":
            at = after_star = at + 1
            star_position = position
        elif at < len(pattern) and (following := _match_one(pattern, at, text[position])):
            at, position = following, position + 1
        elif after_star >= 0:
            at = after_star
            position = star_position = star_position + 1
        else:
            return False
    return not pattern[at:].strip("*")


def _match_one(pattern: str, at: int, char: str) -> int:
    """Match a character against the pattern's item at `at`. Return the next index, or 0."""
    if pattern[at] == "[":
        negated = pattern[at + 1 : at + 2] == "!"
        first = at + 2 if negated else at + 1
        end = pattern.find("]", first + 1)
        if end > 0:
            return end + 1 if _in_set(pattern[first:end], char) != negated else 0
    return at + 1 if pattern[at] in ("?", char) else 0


def _in_set(members: str, char: str) -> bool:
    while members:
        is_range = len(members) >= 3 and members[1] == "-"
        if members[0] <= char <= members[2 if is_range else 0]:
            return True
        members = members[3 if is_range else 1 :]
    return False
