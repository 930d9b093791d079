"""Reads torch's signatures with jedi: `python -I -S signature_reader.py SITE_PACKAGES LIBRARY...`.

Each line of input is a dotted name in JSON, and is answered by `[overloads, summary]`. It ends with its input.
The libraries are the folders that hold jedi and parso. It imports nothing else but the standard library.
"""

from __future__ import annotations

import ast
import inspect
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

LONGEST_SIGNATURE = 400
LONGEST_SUMMARY = 240

_ROLE = re.compile(r"(?::\w+)+:`(?:~(?:\w+\.)*)?([^`<]*?)\s*(?:<[^`]*>)?`")
_LITERAL = re.compile(r"`+([^`<]*?)\s*(?:<[^`]*>)?`+_*")
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bw\.r\.t)\.\s+(?=[A-Z])")


class _Torch:
    def __init__(self, site: str, libraries: Sequence[str]) -> None:
        standard = list(sys.path)
        sys.path.extend(libraries)
        import jedi

        # jedi imports the compiled modules that it meets on our own path, and torch may be installed beside jedi.
        sys.path[:] = standard
        jedi.settings.auto_import_modules = []
        self._script = jedi.Script
        self._project = jedi.Project(site, sys_path=[site], smart_sys_path=False, load_unsafe_extensions=False)
        self._environment = jedi.InterpreterEnvironment()

    def read(self, name: str) -> tuple[list[str], str]:
        owner, _, last = name.rpartition(".")
        shown = name.removeprefix("torch.") if owner.rpartition(".")[2][:1].isupper() else name
        script = self._script(_reference(name), project=self._project, environment=self._environment)
        overloads, docs = [], []
        for found in script.infer():
            if found.type in ("function", "class"):
                docs.append(found.docstring(raw=True))
                overloads += [_parameters(signature) for signature in found.get_signatures()]
        if not any(docs) or not overloads:
            docs += [_attached_docstring(found) for found in script.goto(follow_imports=True)]
        header, summary = _split(next(filter(None, docs), ""), last)
        if header and all(overload in ("(*args, **kwargs)", "(...)") for overload in overloads):
            overloads = [header]
        return [_shortened(shown + text, LONGEST_SIGNATURE) for text in dict.fromkeys(overloads)], summary


def _reference(name: str) -> str:
    """Code that ends in the name. A method is reached through an instance, which leaves `self` out."""
    *owners, last = name.split(".")
    modules = next((index for index, part in enumerate(owners) if part[0].isupper()), len(owners))
    imports = "".join(f"import {'.'.join(owners[: end + 1])}\n" for end in range(modules))
    owner = ".".join(owners)
    return f"{imports}{owner}.{last}" if modules == len(owners) else f"{imports}value: {owner}\nvalue.{last}"


def _parameters(signature: Any) -> str:
    """Without annotations, which in torch's stubs are longer than a hover is wide."""
    text = signature.to_string()
    try:
        function = ast.parse(f"def f{text[text.index('(') :]}: ...").body[0]
    except (SyntaxError, ValueError):
        return "(...)"
    assert isinstance(function, ast.FunctionDef)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(function.args)})"


def _attached_docstring(found: Any) -> str:
    """The text in `cross = _add_docstr(_linalg.linalg_cross, "...")`: all that a built-in with no stub has."""
    if found.type != "statement" or found.module_path is None:
        return ""
    (first, _), (last, _) = found.get_definition_start_position(), found.get_definition_end_position()
    source = "\n".join(found.module_path.read_text(encoding="utf-8").split("\n")[first - 1 : last])
    if "_add_docstr" not in source:
        return ""
    nodes = [node for node in ast.walk(ast.parse(source.strip())) if isinstance(node, ast.Constant)]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    return next((node.value for node in nodes if isinstance(node.value, str)), "")


def _split(docstring: str, name: str) -> tuple[str, str]:
    """The parameter list that a built-in's docstring starts with, and the first sentence after it."""
    header = ""
    for block in re.split(r"\n\s*\n", inspect.cleandoc(docstring)):
        text = " ".join(block.split())
        call = re.match(rf"(?:[\w.]+\.)?(?:{re.escape(name)}|__init__)(\(.*?\))(?: ?->.*)?$", text)
        if call:
            header = header or call[1].replace("\\*", "*")
        elif text.startswith(("Args:", "Arguments:", "Example", ">>>")):
            break
        elif text and not text.startswith(".. ") and not block[0].isspace():
            text = _LITERAL.sub(r"\1", _ROLE.sub(r"\1", text))
            sentence = _SENTENCE_END.split(text)[0].rstrip(".:, ") + "."
            return header, _shortened(sentence, LONGEST_SUMMARY)
    return header, ""


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def main(site: str, *libraries: str) -> None:
    with suppress(AttributeError, OSError):
        os.nice(10)
    torch = _Torch(site, libraries)
    for line in sys.stdin:
        try:
            answer = torch.read(json.loads(line))
        except Exception:  # jedi fails on some source in ways of its own, and the other names are still worth having
            answer = [], ""
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
