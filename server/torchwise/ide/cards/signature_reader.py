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
from functools import partial
from pathlib import Path
from typing import Any

LONGEST_SIGNATURE = 400
LONGEST_SUMMARY = 240

_QUOTED = re.compile(r"(?:(?::\w+)+:)?`+(?:~(?:\w+\.)*)?([^`]*?)(?:\s*<[^`\s]*>)?`+_*")
"""A role, literal or link of reStructuredText, and its text."""
_TEX_WORD = re.compile(r"\\(?:text\w*|math\w+|operatorname)\{([^{}]*)\}")
_TEX_SIGNS = {"geq": "≥", "leq": "≤", "neq": "≠", "times": "×"}
_POINTER = re.compile(r"See (torch(?:\.\w+)+)(?:\(\))?\.")
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bw\.r\.t)\.\s+(?=[A-Z])")


class _Torch:
    def __init__(self, site: str, libraries: Sequence[str]) -> None:
        standard = list(sys.path)
        sys.path.extend(libraries)
        import jedi
        import parso.grammar

        # jedi imports the compiled modules that it meets on our own path, and torch may be installed beside jedi.
        sys.path[:] = standard
        jedi.settings.auto_import_modules = []
        # This process can be killed at any time, and a half-written cache file would break the user's other jedi tools.
        grammar: Any = parso.grammar
        save = grammar.try_to_save_module
        grammar.try_to_save_module = lambda *args, **options: save(*args, **{**options, "pickling": False})
        project = jedi.Project(site, sys_path=[site], smart_sys_path=False, load_unsafe_extensions=False)
        self._script = partial(jedi.Script, project=project, environment=jedi.InterpreterEnvironment())
        self._site = Path(site)

    def read(self, name: str) -> tuple[list[str], str]:
        overloads, summary = self._read(name)
        if pointer := _POINTER.fullmatch(summary):
            summary = self._read(pointer[1])[1] or summary
        *_, owner, last = name.split(".")
        shown = f"{owner}.{last}" if owner[0].isupper() else name
        return [_shortened(shown + text, LONGEST_SIGNATURE) for text in dict.fromkeys(overloads)], summary

    def _read(self, name: str) -> tuple[list[str], str]:
        overloads, docs = [], []
        for found in self._script(_reference(name)).infer():
            if found.type in ("function", "class"):
                docs.append(found.docstring(raw=True))
                overloads += [_parameters(signature.to_string()) for signature in found.get_signatures()]
        overloads = [overload for overload in overloads if overload not in ("", "(*args, **kwargs)")]
        is_vague = not overloads or (len(overloads) == 1 and "=..." in overloads[0])
        written, attached = self._behind_the_stub(name) if is_vague or not any(docs) else ("", "")
        header, summary = _split(next(filter(None, (*docs, attached)), ""), name.rpartition(".")[2])
        better = written or header
        return [better] if is_vague and better else overloads, summary

    def _behind_the_stub(self, name: str) -> tuple[str, str]:
        """The parameters and docstring in the module's own source, as a stub can leave out defaults and text."""
        *folders, last = name.split(".")
        stem = self._site.joinpath(*folders)
        path = next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
        found = [found for found in self._script(path=path).get_names() if found.name == last] if path else []
        if not path or not found or found[-1].type not in ("function", "statement"):
            return "", ""
        (first, _), (end, _) = found[-1].get_definition_start_position(), found[-1].get_definition_end_position()
        node = ast.parse("\n".join(path.read_text(encoding="utf-8").split("\n")[first - 1 : end]).strip()).body[0]
        if isinstance(node, ast.FunctionDef):
            return _unannotated(node), ast.get_docstring(node) or ""
        # A built-in is documented as in `cross = _add_docstr(_linalg.linalg_cross, "...")`.
        if "_add_docstr(" not in ast.unparse(node):
            return "", ""
        texts = [
            (item.lineno, item.value)
            for item in ast.walk(node)
            if isinstance(item, ast.Constant) and isinstance(item.value, str)
        ]
        return "", min(texts)[1] if texts else ""


def _reference(name: str) -> str:
    """Code that ends in the name. A method is reached through an instance, which leaves `self` out."""
    *owners, last = name.split(".")
    modules = next((index for index, part in enumerate(owners) if part[0].isupper()), len(owners))
    imports = "".join(f"import {'.'.join(owners[: end + 1])}\n" for end in range(modules))
    owner = ".".join(owners)
    return f"{imports}{owner}.{last}" if modules == len(owners) else f"{imports}value: {owner}\nvalue.{last}"


def _parameters(signature: str) -> str:
    try:
        function = ast.parse(f"def f{signature[signature.index('(') :]}: ...").body[0]
    except (SyntaxError, ValueError):
        return ""
    assert isinstance(function, ast.FunctionDef)
    return _unannotated(function)


def _unannotated(function: ast.FunctionDef) -> str:
    """The annotations in torch's stubs are longer than a hover is wide."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(function.args)})"


def _split(docstring: str, name: str) -> tuple[str, str]:
    """The parameter list that a built-in's docstring starts with, and the first sentence after it."""
    header = ""
    for block in re.split(r"\n\s*\n", inspect.cleandoc(docstring)):
        text = " ".join(block.split())
        call = re.match(rf"(?:[\w.]+\.)?(?:{re.escape(name)}|__init__)(\(.*?\))(?: ?->.*)?$", text)
        if call:
            header = header or call[1].replace("\\*", "*")
        elif re.fullmatch(r"[\w.]+\(.*\) -> \w+", text):
            continue  # an alias repeats the header of the function that it stands for
        elif text.startswith(("Args:", "Arguments:", "Example", ">>>")):
            break
        elif text and not text.startswith(".. ") and not block[0].isspace():
            text = _TEX_WORD.sub(r"\1", _QUOTED.sub(r"\1", text))
            text = re.sub(r"\\(\w+)", lambda command: _TEX_SIGNS.get(command[1], command[1]), text)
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
