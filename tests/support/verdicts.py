"""Holds what we report about a program against what torch does with it."""

import re
from collections import Counter
from dataclasses import dataclass, field

from support.inference import IMPORTS, Comparison, infer
from support.programs import run, source_of

from torchwise.ide.fixing import apply_edits

KINDS = {
    "TW201": r"modified by an inplace operation",
    "TW202": r"leaf Variable that requires grad|is a view and is being modified|modified inplace with grad mode"
    r"|functions with out=\.\.\. arguments",
    "TW203": r"a second time",
    "TW204": r"only for scalar outputs",
    "TW205": r"does not require grad and does not have a grad_fn",
    "TW207": r"can't optimize a non-leaf",
    "TW208": r"only change requires_grad flags of leaf",
    "TW209": r"Can't call numpy\(\) on Tensor that requires grad",
    "TW301": r"view size is not compatible",
    "TW302": r"more than one element of the written-to tensor",
    "TW303": r"some elements of the input tensor and the written-to tensor",
    "TW307": r"stride.* is negative",
    "TW406": r"can't be cast to the desired output type",
    "TW404/TW405": r"(?i)dtype|scalar type|input type|not implemented for|bool tensor|floating point|Found dtype"
    r"|scalar types|must be long",
    "TW401": r"(?i)size|shape|dim|indices|out of (bounds|range)|elements|channel|\dD|\d-D|value per|k not in range",
}
"""What torch's message looks like for each rule's error. The first match is a failure's kind."""


def kind_of(error):
    return next((kind for kind, pattern in KINDS.items() if re.search(pattern, str(error))), "other")


@dataclass
class Verdict:
    problems: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    missed: str = ""
    """The message of a real failure that we did not predict."""


def _lines(finding):
    return {finding.span.line, *(related.span.line for related in finding.related)}


def judge(statements):
    source, verdict = source_of(statements), Verdict(counts=Counter(programs=1))
    real, inference = run(source), infer(source)
    verdict.problems += [f"crash: {crash}" for crash in inference.crashes]
    false = [error for error in inference.errors if real.line not in _lines(error)]
    if real.error is not None and "for _" in statements[-1]:
        # The rest of the loop never ran, so it neither confirms nor refutes what is said about it.
        start = source_of(statements[:-1]).count("\n") + 1
        false = [error for error in false if max(_lines(error)) < start]
    verdict.problems += [f"false error: {error.code} line {error.span.line} {error.message}" for error in false]
    if real.error is None:
        _compare(inference, real, verdict)
    else:
        before = source_of(statements[:-1])
        _compare(infer(before), run(before), verdict)
        _score(inference, real, verdict)
    return verdict


def _compare(inference, real, verdict):
    if inference.assumes_rank:
        verdict.counts["assumed rank"] += 1
    elif real.error is None:
        comparison = Comparison().variables(inference.variables, real.variables)
        verdict.problems += comparison.wrong
        verdict.counts.update(comparison.known)


def _score(inference, real, verdict):
    kind = kind_of(real.error)
    here = [finding for finding in inference.findings if finding.severity.is_loud and real.line in _lines(finding)]
    matching = [finding for finding in here if finding.code in kind]
    errors = [finding for finding in matching if finding in inference.errors]
    verdict.counts.update(["failures", f"failures {kind}"])
    if errors:
        verdict.counts.update(["predicted", f"predicted {kind}"])
        _check_fixes(inference, real.error, verdict)
        return
    verdict.missed = f"{kind}: {real.error}"
    if matching:
        verdict.counts["warned"] += 1
    elif any(finding in inference.errors for finding in here):
        verdict.counts["masked"] += 1  # the line does raise, but for another mistake in it
        verdict.missed = f"masked {verdict.missed}"


def _check_fixes(inference, original, verdict):
    """After the preferred fixes, the program must run, or stop at another mistake."""
    if not any(error.fixes for error in inference.errors):
        return
    verdict.counts["fixable"] += 1
    for _ in range(10):
        fix = next((error.fixes[0] for error in inference.errors if error.fixes), None)
        if fix is None:
            break
        inference = infer(apply_edits(inference.document, fix.edits))
    fixed = inference.document.text.removeprefix(IMPORTS)
    error = run(inference.document.text).error
    if fix is not None:
        verdict.problems.append(f"the fixes do not settle:\n{fixed}")
    elif error is None:
        verdict.counts["fixed"] += 1
        verdict.problems += [f"false error after fixing: {error.code}\n{fixed}" for error in inference.errors]
    elif str(error) == str(original) and not inference.errors and not _is_warned_of(inference, error):
        verdict.problems.append(f"not cured: {str(error)[:80]}\n{fixed}")


def _is_warned_of(inference, error):
    return any(finding.severity.is_loud and finding.code in kind_of(error) for finding in inference.findings)


def minimised(statements, problem):
    """The statements without those that a problem of this sort does not need."""
    topic = problem.partition(":")[0]
    for position in reversed(range(len(statements))):
        trial = statements[:position] + statements[position + 1 :]
        error = run(source_of(trial)).error
        is_whole = run(source_of(trial[:-1])).error is None and not isinstance(error, NameError)
        if trial and is_whole and any(other.startswith(topic) for other in judge(trial).problems):
            statements = trial
    return statements
