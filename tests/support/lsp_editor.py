"""A small editor on top of pytest-lsp's client, which drives a real `torchwise server` process."""

import asyncio
import contextlib
import inspect
import sys

from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities, make_test_lsp_client

MISMATCH = "import torch\na = torch.zeros(3).cuda()\nb = torch.ones(3)\nc = a + b\n"


def span(line, column, end_line, end_column):
    return types.Range(types.Position(line, column), types.Position(end_line, end_column))


async def until(condition):
    """For what the server sends unasked."""
    for _ in range(6000):
        result = condition()
        if await result if inspect.isawaitable(result) else result:
            return
        await asyncio.sleep(0.01)
    raise AssertionError("the condition never held")


@contextlib.asynccontextmanager
async def start_editor(
    *folders, options=None, encoding="utf-16", watches=True, pulls=False, command=("-m", "torchwise", "server")
):
    client = await ClientServerConfig([sys.executable, *command], client_factory=_make_client).start()
    capabilities = client_capabilities("visual-studio-code")
    capabilities.general.position_encodings = [encoding]
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    capabilities.workspace.did_change_watched_files.dynamic_registration = watches
    capabilities.text_document.diagnostic = types.DiagnosticClientCapabilities()
    capabilities.workspace.diagnostics = types.DiagnosticWorkspaceClientCapabilities(refresh_support=pulls)
    capabilities.workspace.inlay_hint = types.InlayHintWorkspaceClientCapabilities(refresh_support=True)
    try:
        result = await client.initialize_session(
            types.InitializeParams(
                capabilities=capabilities,
                workspace_folders=[types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders],
                initialization_options=options,
            )
        )
        await asyncio.wait_for(client.asked_for_settings.wait(), 60)
        yield Editor(client, result.capabilities, encoding)
    finally:
        await asyncio.wait_for(client.shutdown_session(), 60)
        await client.stop()


def _make_client():
    client = make_test_lsp_client()
    client.published, client.registrations, client.section = [], [], None
    client.hint_refreshes = []
    client.asked_for_settings = asyncio.Event()

    # lsprotocol would read a code action that has a command as a bare command.
    converter = client.protocol._converter
    converter.register_structure_hook(
        types.Command | types.CodeAction, lambda value, _: converter.structure(value, types.CodeAction)
    )

    def configuration(params):
        asyncio.get_running_loop().call_soon(client.asked_for_settings.set)
        return [client.section]

    client.protocol.fm.features.update(
        {
            types.WORKSPACE_CONFIGURATION: configuration,
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda params: client.published.append(params),
            types.CLIENT_REGISTER_CAPABILITY: lambda params: client.registrations.extend(params.registrations),
            types.WORKSPACE_CODE_LENS_REFRESH: lambda params: None,
            types.WORKSPACE_INLAY_HINT_REFRESH: lambda params: client.hint_refreshes.append(params),
        }
    )
    return client


class Editor:
    def __init__(self, client, capabilities, encoding):
        self.client, self.capabilities = client, capabilities
        self.texts, self.versions = {}, {}
        self._codec, self._unit = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[
            encoding
        ]

    def open(self, path, text):
        uri = path if isinstance(path, str) else path.as_uri()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self._item(uri, text)))
        return uri

    def close(self, uri):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def save(self, uri):
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def open_notebook(self, path, *sources):
        """A source that starts with `#md` is a Markdown cell."""
        self.notebook = path.as_uri()
        cells, items = zip(*(self._cell(source) for source in sources), strict=True)
        notebook = types.NotebookDocument(self.notebook, "jupyter-notebook", 1, list(cells))
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, list(items)))
        return [item.uri for item in items]

    def splice_cells(self, start, removed, *sources):
        added = [self._cell(source) for source in sources]
        structure = types.NotebookDocumentCellChangeStructure(
            types.NotebookCellArrayChange(start, len(removed), [cell for cell, _ in added]),
            did_open=[item for _, item in added],
            did_close=[types.TextDocumentIdentifier(uri) for uri in removed],
        )
        self._change_notebook(structure=structure)
        return [item.uri for _, item in added]

    def reorder_cells(self, start, *uris):
        """As VS Code moves cells: their texts stay open."""
        cells = [types.NotebookCell(types.NotebookCellKind.Code, uri) for uri in uris]
        array = types.NotebookCellArrayChange(start, len(cells), cells)
        self._change_notebook(structure=types.NotebookDocumentCellChangeStructure(array, [], []))

    def set_cell_kind(self, uri, kind):
        self._change_notebook(data=[types.NotebookCell(kind, uri)])

    def set_cell_language(self, index, uri, language):
        array = types.NotebookCellArrayChange(index, 1, [types.NotebookCell(types.NotebookCellKind.Code, uri)])
        reopened, closed = self._item(uri, self.texts[uri], language), types.TextDocumentIdentifier(uri)
        self._change_notebook(structure=types.NotebookDocumentCellChangeStructure(array, [reopened], [closed]))

    def edit(self, uri, where, text):
        self.texts[uri] = (
            self.texts[uri][: self._offset(uri, where.start)] + text + self.texts[uri][self._offset(uri, where.end) :]
        )
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        changes = [types.TextDocumentContentChangePartial(where, text)]
        if uri.startswith("vscode-notebook-cell:"):
            self._change_notebook(text_content=[types.NotebookDocumentCellContentChanges(document, changes)])
        else:
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    def replace(self, uri, old, new):
        self.edit(uri, self.find(uri, old), new)

    def apply(self, action):
        for change in action.edit.document_changes:
            uri = change.text_document.uri
            assert change.text_document.version == self.versions[uri]
            for edit in reversed(change.edits):
                self.edit(uri, edit.range, edit.new_text)

    def changed_on_disk(self, path, kind):
        event = types.FileEvent(path.as_uri(), kind)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    def find(self, uri, text):
        start = self.texts[uri].index(text)
        return types.Range(self._position(uri, start), self._position(uri, start + len(text)))

    def text_at(self, uri, where):
        return self.texts[uri][self._offset(uri, where.start) : self._offset(uri, where.end)]

    async def diagnostics(self, uri):
        """The server answers a hover only once it has published the current findings."""
        await self.hover(uri, types.Position(0, 0))
        return list(next(message for message in reversed(self.client.published) if message.uri == uri).diagnostics)

    def pushed(self):
        """The codes that each document has been left with."""
        last = {message.uri: message.diagnostics for message in self.client.published}
        return {uri: [found.code for found in diagnostics] for uri, diagnostics in last.items() if diagnostics}

    async def pull(self, uri, previous=None):
        params = types.DocumentDiagnosticParams(types.TextDocumentIdentifier(uri), previous_result_id=previous)
        return await asyncio.wait_for(self.client.text_document_diagnostic_async(params), 60)

    async def execute(self, command, *arguments, token=None):
        params = types.ExecuteCommandParams(command, list(arguments), token)
        return await asyncio.wait_for(self.client.workspace_execute_command_async(params), 120)

    def configure(self, **settings):
        self.client.workspace_did_change_configuration(types.DidChangeConfigurationParams({"torchwise": settings}))

    async def codes(self, uri):
        return [(found.code, found.range.start.line) for found in await self.diagnostics(uri)]

    async def hover(self, uri, position):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), position)
        return await asyncio.wait_for(self.client.text_document_hover_async(params), 60)

    async def actions(self, uri, where=None, only=None):
        where = where or (await self.diagnostics(uri))[0].range
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), where, types.CodeActionContext([], only))
        return list(await asyncio.wait_for(self.client.text_document_code_action_async(params), 60))

    async def lenses(self, uri):
        return await self.client.text_document_code_lens_async(types.CodeLensParams(types.TextDocumentIdentifier(uri)))

    def _item(self, uri, text, language="python"):
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)

    def _cell(self, source):
        uri = f"vscode-notebook-cell:{self.notebook.removeprefix('file://')}#X{len(self.texts)}%3D"
        markdown = source.startswith("#md")
        kind = types.NotebookCellKind.Markup if markdown else types.NotebookCellKind.Code
        return types.NotebookCell(kind, uri), self._item(uri, source, "markdown" if markdown else "python")

    def _change_notebook(self, **changes):
        notebook = types.VersionedNotebookDocumentIdentifier(sum(self.versions.values()), self.notebook)
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        self.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(notebook, event))

    def _position(self, uri, offset):
        *above, line = self.texts[uri][:offset].split("\n")
        return types.Position(len(above), len(line.encode(self._codec)) // self._unit)

    def _offset(self, uri, position):
        lines = self.texts[uri].split("\n")
        before = lines[position.line].encode(self._codec)[: position.character * self._unit].decode(self._codec)
        return sum(len(line) + 1 for line in lines[: position.line]) + len(before)
