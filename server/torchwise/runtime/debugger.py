"""Attaches debugpy's engine, pydevd, to this process, and stops it where a failure was raised."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import threading
from types import TracebackType
from typing import Any

from .display import TensorChildren, TensorText
from .failures import Failure


class Debugger:
    def __init__(self, folder: str, port: int, token: str) -> None:
        """Load the debugpy in `folder`, connect to the adapter, and wait for the client's breakpoints."""
        os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
        spec = importlib.util.spec_from_file_location("debugpy", os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        debugpy: Any = importlib.util.module_from_spec(spec)
        sys.modules["debugpy"] = debugpy
        spec.loader.exec_module(debugpy)
        debugpy.configure(subProcess=False)

        kinds = importlib.import_module("_pydevd_bundle.pydevd_extension_api")
        providers = importlib.import_module("_pydevd_bundle.pydevd_extension_utils").extensions_of_type
        providers(kinds.StrPresentationProvider).insert(0, TensorText())
        providers(kinds.TypeResolveProvider).insert(0, TensorChildren())

        debugpy.connect(("127.0.0.1", port), access_token=token)
        debugpy.wait_for_client()
        self._engine = importlib.import_module("pydevd").get_global_debugger()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._let_go)

    def _let_go(self) -> None:
        """A fork has none of the debugger's threads, so it would wait at a breakpoint for ever."""
        self._engine.pydb_disposed = True
        self._engine.breakpoints.clear()

    def stop_at(self, failure: Failure) -> None:
        """Returns when the user resumes."""
        if self._engine.pydb_disposed or not failure.stack:
            return
        trace = None
        for frame, line in reversed(failure.stack):
            trace = TracebackType(trace, frame, frame.f_lasti if frame.f_lineno == line else -1, line)
        kind = type(failure.error)
        self._engine.set_additional_thread_info(threading.current_thread()).pydev_message = kind.__name__
        self._engine.trigger_exception_handler((kind, failure.error, trace), as_uncaught=False)
