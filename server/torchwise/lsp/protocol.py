"""pygls's protocol, made to answer every request, however malformed or ill-timed."""

from __future__ import annotations

import json
import logging
from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams
from pygls.protocol import LanguageServerProtocol, lsp_method

_log = logging.getLogger("torchwise")


class Protocol(LanguageServerProtocol):
    def receive(self, body: bytes) -> None:
        try:
            data = json.loads(body)
        except (ValueError, RecursionError) as error:
            return self._refuse(None, types.ErrorCodes.ParseError, f"The message is not JSON: {error}")
        if not isinstance(data, dict):
            return self._refuse(None, types.ErrorCodes.InvalidRequest, "The message is not a JSON object.")
        method, number = data.get("method"), data.get("id")
        if "method" not in data and ("result" in data or "error" in data):
            return self._take_response(data)
        if "id" in data and type(number) not in (int, str):
            return self._refuse(None, types.ErrorCodes.InvalidRequest, "An id must be an integer or a string.")
        if not isinstance(method, str) or data.get("jsonrpc") != self.VERSION:
            return self._refuse(number, types.ErrorCodes.InvalidRequest, 'It needs a method and "jsonrpc": "2.0".')
        refusal = self._refusal(method)
        if refusal is None:
            try:
                message = self.structure_message(self._essentials(data, method))
            except JsonRpcException:
                refusal = types.ErrorCodes.InvalidParams, f"The parameters of {method} are malformed."
            else:
                self._dispatch(message)
                return
        if number is not None:
            self._refuse(number, *refusal)
        elif refusal[0] != types.ErrorCodes.MethodNotFound:
            _log.warning("ignored %s: %s", method, refusal[1])

    @lsp_method(types.WORKSPACE_EXECUTE_COMMAND)
    async def lsp_workspace__execute_command(self, params: types.ExecuteCommandParams) -> Any:  # type: ignore[override]
        """Unlike pygls's, it hands a command its progress token, and `$/cancelRequest` reaches the command."""
        if params.command not in self.fm.commands:
            raise JsonRpcInvalidParams(f"There is no command {params.command!r}.")
        return await self.fm.commands[params.command](params)

    def _refusal(self, method: str) -> tuple[types.ErrorCodes, str] | None:
        started = hasattr(self, "server_capabilities")
        if method == types.EXIT:
            return None
        if not started and method != types.INITIALIZE:
            return types.ErrorCodes.ServerNotInitialized, "The first request must be `initialize`."
        if self._shutdown:
            return types.ErrorCodes.InvalidRequest, "The server has been shut down."
        if started and method == types.INITIALIZE:
            return types.ErrorCodes.InvalidRequest, "The server has already been initialized."
        if method not in (types.CANCEL_REQUEST, *self.fm.features, *self.fm.builtin_features):
            return types.ErrorCodes.MethodNotFound, f"torchwise does not implement {method}."
        return None

    def _essentials(self, data: dict[str, Any], method: str) -> dict[str, Any]:
        """Clients differ in how they send no parameters."""
        kept: dict[str, Any] = {key: data[key] for key in ("jsonrpc", "id", "method") if key in data}
        if method in (types.SHUTDOWN, types.EXIT):
            return kept
        return {**kept, "params": {} if data.get("params") in (None, []) else data["params"]}

    def _take_response(self, data: dict[str, Any]) -> None:
        number = data.get("id")
        waiting = self._request_futures.get(number) if isinstance(number, str) else None
        if waiting is None or number not in self._result_types:
            return
        try:
            self._dispatch(self.structure_message({**data, "jsonrpc": self.VERSION}))
        except JsonRpcException as error:
            waiting.set_exception(error)

    def _dispatch(self, message: Any) -> None:
        try:
            self.handle_message(message)
        except BrokenPipeError:
            raise
        except Exception:
            _log.exception("internal error")
        # pygls never lets go of the future that it makes for each notification.
        self._request_futures = {key: future for key, future in self._request_futures.items() if not future.done()}

    def _send_handler_result(self, future: Future[Any], *, msg_id: int | str) -> None:
        """A handler's refusal is an answer, not a fault to log."""
        error = None if future.cancelled() else future.exception()
        if isinstance(error, JsonRpcException):
            self._send_response(msg_id, error=error.to_response_error())
        else:
            super()._send_handler_result(future, msg_id=msg_id)

    def _refuse(self, number: int | str | None, code: types.ErrorCodes, message: str) -> None:
        self._send_data({"jsonrpc": self.VERSION, "id": number, "error": {"code": code.value, "message": message}})
