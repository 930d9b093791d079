"""Reads the exceptions and warnings in a pasted text, each with its frames."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from torchwise.ide.errors import cleaning, dialects

MAX_MESSAGE = 8000
_MAX_MESSAGE_LINES = 60

_FRAME = re.compile(r'File "([^"]{1,1000})", ?line ?(\d{1,9})(?:, ?in ?(\S{1,200}))?')
_NAME = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,8}[A-Z_]\w{0,80}"
_ANY_EXCEPTION = re.compile(rf"({_NAME}|(?:\w{{1,60}}\.){{1,8}}error)(?::(?: |$)|$)")
_EXCEPTION = re.compile(rf"(?<![\w.])({_NAME}(?<=Error)|{_NAME}(?<=Exception)): ")
_WARNING = re.compile(r"(?:(\S.{0,500}?):(\d{1,9}): )?(\w{0,60}Warning): ")
_CARETS = re.compile(r"[\s~^]*$")
_CHAIN = ("During handling of the above exception", "The above exception was the direct cause")
_NOISE = re.compile(r"-{20}|={20}|```|[+|]-{3}|\(?[\w.-]{0,40}\)? ?[\w.-]{1,40}@[\w.-]{1,60}:|\$ |>>> |In \[\d")
_WRAPPERS = (
    (re.compile(r"Caught \w+ in DataLoader worker process (\d{1,9})"), "DataLoader worker {}"),
    (re.compile(r"Caught \w+ in replica (\d{1,9}) on device (\d{1,9})"), "DataParallel replica {} on device {}"),
    (re.compile(r"Caught \w+ in pin memory thread for device (\d{1,9})"), "the pin-memory thread for device {}"),
    (re.compile(r"-- Process (\d{1,9}) terminated with the following error"), "spawned process {}"),
)


@dataclass(frozen=True)
class Frame:
    path: str
    """As the traceback spells it. For a notebook, a name such as `Cell In[3]`."""
    line: int
    function: str | None = None
    source: str | None = None
    neighbours: tuple[str, ...] = ()
    """The other lines of source that were shown with it."""


@dataclass(frozen=True)
class Raised:
    type: str | None
    """None for a bare message."""
    message: str
    frames: tuple[Frame, ...] = ()
    """Outermost first. Those of a worker or replica follow those of the code that waited for it."""
    via: tuple[str, ...] = ()
    """The processes and threads that passed it on, outermost first."""
    chained: bool = False
    """Whether it was raised from the one before it, or while handling that."""
    ignored: bool = False
    """Python printed it and went on, as it does in `__del__`."""
    forward: tuple[Frame, ...] = ()
    """Where anomaly detection says that the op was recorded whose backward failed."""

    @property
    def is_warning(self) -> bool:
        """One that was printed, rather than raised."""
        return (self.type or "").endswith("Warning") and not any(frame.function for frame in self.frames)


def read(text: str) -> list[Raised]:
    """In the order of the text, but with the process that spoke first at the end: the others tend to fail after it."""
    unlabelled, *labelled = cleaning.streams(cleaning.window(text))
    found: list[Raised] = []
    for rank, lines in (unlabelled, *reversed(labelled)):
        reader = _Reader(() if rank is None else (f"rank {rank}",))
        reader.read(dialects.standard(lines))
        found += reader.found
    return found


def plain(text: str) -> str:
    """The end of a text in which `read` found nothing, for matching it as a bare message."""
    lines = (line for _, own in cleaning.streams(text[-4 * MAX_MESSAGE :]) for line in own)
    return "\n".join(lines).strip()[-MAX_MESSAGE:]


@dataclass
class _Reader:
    origin: tuple[str, ...]
    found: list[Raised] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    outer: Raised | None = None
    """The wrapper whose original traceback is being read."""
    forward: tuple[Frame, ...] = ()
    in_forward: bool = False
    chained: bool = False
    ignored: bool = False

    def read(self, lines: list[str]) -> None:
        index = 0
        while index < len(lines):
            index = self._step(lines, index)
        self._end_forward()
        if self.frames or self.outer:  # The paste stops short of the error.
            self._add(self.outer.type if self.outer else None, self.outer.message if self.outer else "")

    def _step(self, lines: list[str], index: int) -> int:
        line = lines[index].strip()
        if "Traceback of forward call that caused the error" in line:
            self.in_forward, self.frames = True, []
        elif cleaning.HEADER in line and not _EXCEPTION.match(line):
            self._end_forward()
            self.frames = []
        elif line.startswith(_CHAIN):
            self.chained = True
        elif line.startswith("Exception ignored "):
            self.ignored = True
        elif line.startswith("File") and (after := self._frame(lines, index)):
            return after
        elif (warning := _WARNING.match(line)) and (warning[1] or not self.frames):
            return self._warning(warning, lines, index)
        elif named := (self.frames and _ANY_EXCEPTION.match(line)) or _EXCEPTION.search(line, 0, 300):
            return self._exception(named[1], line[named.end() :], lines, index + 1)
        return index + 1

    def _frame(self, lines: list[str], index: int) -> int | None:
        """Returns the index of the first line after it."""
        header, end = lines[index].strip(), index + 1
        while end < min(index + 6, len(lines)) and _is_cut(header) and not lines[end].lstrip().startswith('File "'):
            header += " " * (header == "File") + lines[end].strip()
            end += 1
        found = _FRAME.match(header)
        if found is None:
            return None
        source, near = None, []
        depth = _indent(lines[index])
        while end < len(lines):
            line = lines[end]
            outdented = _indent(line) <= depth and (source is not None or _ANY_EXCEPTION.match(line.strip()))
            if line.startswith(dialects.NEIGHBOUR):
                near.append(line[1:].strip())
            elif _is_boundary(line) or outdented:
                break
            elif source is None and not _CARETS.match(line):
                source = line.strip().rstrip(" ~^") if line.endswith(("^^", "~~", "^~")) else line.strip()
            end += 1
        self.frames.append(Frame(found[1], int(found[2]), found[3], source, tuple(filter(None, near))))
        return end

    def _warning(self, found: re.Match[str], lines: list[str], index: int) -> int:
        message, end = _message(lines[index].strip()[found.end() :], lines, index + 1, until_indent=True)
        frames: tuple[Frame, ...] = ()
        if found[1]:
            quoted = lines[end].strip() if end < len(lines) and _indent(lines[end]) == 2 else None
            frames = (Frame(found[1], int(found[2]), None, quoted),)
        self.found.append(Raised(found[3], message, frames, self.origin))
        return end

    def _exception(self, name: str, first: str, lines: list[str], index: int) -> int:
        self._end_forward()
        message, end = _message(first, lines, index)
        head = " ".join(message[:400].split())
        wrapper = next((how.format(*m.groups()) for pattern, how in _WRAPPERS if (m := pattern.search(head))), None)
        if wrapper is None and head.startswith(cleaning.HEADER):  # Old loaders put the traceback in the message.
            wrapper = "a DataLoader worker"
        if wrapper is None:
            self._add(name, message)
        else:
            before = self.outer or Raised(None, "")
            self.outer = Raised(name, message, (*before.frames, *self.frames), (*before.via, wrapper))
            self.frames = []
        return end

    def _add(self, name: str | None, message: str) -> None:
        outer = self.outer or (self.found[-1] if self.chained and self.found else None)
        via = (*self.origin, *self.outer.via) if self.outer else outer.via if outer else self.origin
        frames = (*(self.outer.frames if self.outer else ()), *self.frames)
        self.found.append(Raised(name, message, frames, via, self.chained, self.ignored, self.forward))
        self.frames, self.outer, self.forward, self.chained, self.ignored = [], None, (), False, False

    def _end_forward(self) -> None:
        if self.in_forward:
            self.forward, self.frames, self.in_forward = tuple(self.frames), [], False


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_cut(header: str) -> bool:
    """Whether a frame's first line was wrapped."""
    if header != "File" and not header.startswith('File "'):
        return False
    return not _FRAME.match(header) or header.endswith((",", ", i", ", in", ",in"))


def _is_boundary(line: str) -> bool:
    text = line.strip()
    if text == "File" or text.startswith(('File "', "Exception ignored ", *_CHAIN)) or cleaning.HEADER in text:
        return True
    return bool(_EXCEPTION.match(text) or _WARNING.match(text))


def _message(first: str, lines: list[str], index: int, *, until_indent: bool = False) -> tuple[str, int]:
    """A message runs on until something else starts, or two blank lines."""
    parts = [first]
    while index < len(lines) and len(parts) < _MAX_MESSAGE_LINES:
        line = lines[index]
        if _is_boundary(line) or _NOISE.match(line) or (until_indent and _indent(line) == 2):
            break
        if not line and not parts[-1] and len(parts) > 1:
            break
        parts.append(line.removeprefix(dialects.NEIGHBOUR))
        index += 1
    return "\n".join(parts).strip()[:MAX_MESSAGE], index
