def where(findings):
    return [(finding.rule, finding.path) for finding in findings]


def ids(findings):
    return [finding.rule for finding in findings]


def everything(decision):
    return ids(decision.violations + decision.edits + decision.warnings)
