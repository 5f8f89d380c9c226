import re


def where(findings):
    return [(finding.rule_id, finding.path) for finding in findings]


def ids(findings):
    return [finding.rule_id for finding in findings]


def everything(decision):
    return ids(decision.found.violations + decision.found.edits + decision.found.warnings)


def with_root_uncommented(suggestion):
    """Do as the comments of `audit --suggest` say, for an operator who means it."""
    lines, is_marked = [], False
    for line in suggestion.split("\n"):
        is_marked = is_marked and bool(re.match(r"# [a-z.-]+ = ", line))
        if is_marked:
            line = line.removeprefix("# ")
            start = max(at for at, other in enumerate(lines) if other == "[[rule]]")
            key = line.partition(" = ")[0]
            lines[start:] = [other for other in lines[start:] if not other.startswith(f"{key} = ")]
        lines.append(line)
        is_marked |= line.startswith("# ROOT ON THE NODE")
    return "\n".join(lines)
