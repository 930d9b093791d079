"""From a pasted text to its explanation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from torchwise.ide.errors import cleaning, reader
from torchwise.ide.errors.catalogue import Match, recognise
from torchwise.ide.errors.evidence import Search
from torchwise.ide.errors.explanation import Explanation, UserFrame
from torchwise.ide.errors.locating import Locator, is_users
from torchwise.ide.errors.reader import Frame, Raised
from torchwise.ide.workspace import Workspace
from torchwise.source.document import Document

_MAX_ERRORS = 40
_MAX_FRAMES = 20
_MAX_NOTES = 3
_PASTE = "Paste a traceback, from its first line to the error's message, or the message alone."


def explain(
    text: str,
    workspace: Workspace | None = None,
    folders: Sequence[Path] = (),
    *,
    opened: Iterable[Document] = (),
    cancelled: Callable[[], bool] = lambda: False,
) -> Explanation:
    """With a `workspace`, call this on its thread. Frames are looked for under `folders`, and in `opened`.

    Once `cancelled` holds, the explanation comes with the findings so far.
    """
    if not text or text.isspace():
        return Explanation("unreadable", "Nothing to explain", f"The text is empty. {_PASTE}")
    if cleaning.is_binary(text):
        return Explanation("unreadable", "Nothing to explain", f"This is binary data, not text. {_PASTE}")
    errors = _recognised(text)
    index = _choose(errors)
    raised, match = errors[index]
    explanation = _describe(raised, match)
    notes = _other_errors(errors, index)
    if match and match.guessed:
        notes.append("Other code raises this message too, so this is a guess. The whole traceback would settle it.")
    if len(text) > cleaning.WINDOW:
        notes.append("The text is long, so only the part around its last traceback, or else its end, was read.")

    locator = Locator(folders, opened)
    frames = _users(raised.frames) or _users(frame for other in _chain(errors, index) for frame in other.frames)
    frames = frames or _users(raised.forward)
    spots = [locator.find(frame) for frame in frames]
    if frames:
        explanation = replace(explanation, frame=UserFrame(frames[0], spots[0].location() if spots[0] else None))
    own = spots[:1]
    for frame in _users(raised.forward)[:1]:
        own.append(spot := locator.find(frame))
        explanation = replace(explanation, forward_frame=UserFrame(frame, spot.location() if spot else None))
    if workspace is not None and any((*own, *spots)):
        search = Search(workspace, locator, cancelled)
        found = search.findings(list(filter(None, own)), list(filter(None, spots[1:])), explanation.rules)
        explanation = replace(explanation, findings=found)
        notes += search.notes
    return replace(explanation, notes=tuple(notes))


_Recognised = list[tuple[Raised, Match | None]]


def _recognised(text: str) -> _Recognised:
    found = reader.read(text)
    warnings = [raised for raised in found if raised.is_warning][-_MAX_ERRORS:]
    exceptions = [raised for raised in found if not raised.is_warning][-_MAX_ERRORS:]
    errors = [(raised, recognise(raised)) for raised in exceptions]
    if any(raised.message or raised.type for raised in exceptions):
        return errors
    errors += [(raised, recognise(raised)) for raised in warnings]
    if any(match for _, match in errors):
        return errors
    bare = Raised(None, reader.plain(text), exceptions[-1].frames if exceptions else ())
    match = recognise(bare)
    return errors if errors and not match else [(replace(bare, message="") if bare.frames else bare, match)]


def _choose(errors: _Recognised) -> int:
    """The last error that does not merely follow from another. In its chain, the last one that is known."""

    def weight(index: int) -> tuple[int, ...]:
        raised, match = errors[index]
        follows = raised.ignored or raised.type == "KeyboardInterrupt" or bool(match and match.entry.symptom)
        return (
            not follows,
            bool(match) or not raised.is_warning,
            bool(raised.frames),
            bool(raised.frames or match),
            index,
        )

    last = max(range(len(errors)), key=weight)
    index = last
    while errors[index][1] is None and errors[index][0].chained and index > 0:
        index -= 1
    match = errors[index][1]
    return index if match and not match.entry.symptom else last


def _chain(errors: _Recognised, index: int) -> list[Raised]:
    start = end = index
    while start > 0 and errors[start][0].chained:
        start -= 1
    while end + 1 < len(errors) and errors[end + 1][0].chained:
        end += 1
    return [raised for raised, _ in reversed(errors[start : end + 1])]


def _users(frames: Iterable[Frame]) -> list[Frame]:
    """Innermost first."""
    return list(dict.fromkeys(frame for frame in reversed(list(frames)) if is_users(frame)))[:_MAX_FRAMES]


def _describe(raised: Raised, match: Match | None) -> Explanation:
    if match:
        entry = match.entry
        told = Explanation(
            "known", entry.title, match.cause, entry.id, entry.fix, rules=entry.rules, doctor=entry.doctor
        )
    elif raised.type:
        told = Explanation("unknown", "Unknown error", "torchwise does not know this error.")
    elif raised.frames:
        told = Explanation("unknown", "Unknown error", f"The traceback stops before the error's message. {_PASTE}")
    else:
        told = Explanation(
            "unknown", "Unknown error", f"This holds no traceback, and no message that torchwise knows. {_PASTE}"
        )
    return replace(told, exception=raised.type, message=raised.message, via=raised.via)


def _other_errors(errors: _Recognised, index: int) -> list[str]:
    def summary(raised: Raised) -> str:
        text = f"{raised.type}: {raised.message}".partition("\n")[0].strip().rstrip(":").replace("`", "'")
        return text if len(text) <= 120 else f"{text[:117]}..."

    chosen, chosen_match = errors[index]
    chosen_entry = chosen_match.entry if chosen_match else None
    chain = _chain(errors, index)
    notes = {}
    for position, (raised, match) in enumerate(errors):
        if raised.type is None or raised.is_warning or summary(raised) == summary(chosen):
            continue
        if any(raised is link for link in chain):
            notes[summary(raised)] = "It led to" if position > index else "It followed from"
        elif raised.frames and not (match and (match.entry.symptom or match.entry is chosen_entry)):
            notes[summary(raised)] = "The text also holds"
    return [f"{how} `{what}`." for what, how in notes.items()][-_MAX_NOTES:]
