import pytest
from lsprotocol import types
from support.lsp_editor import MISMATCH, start_editor

pytestmark = pytest.mark.asyncio


def push(editor, settings):
    editor.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(settings))


async def test_editor_settings_apply_live(tmp_path):
    async with start_editor(tmp_path, options={"ignore": ["device-mismatch"]}) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH)
        assert await editor.codes(uri) == []
        push(editor, {"torchwise": {"ignore": [], "select": ["device"]}})
        assert await editor.codes(uri) == [("TW101", 3)]

        editor.client.section = {"select": ["autograd"]}
        editor.client.asked_for_settings.clear()
        push(editor, None)
        await editor.client.asked_for_settings.wait()
        await editor.diagnostics(uri)
        assert await editor.codes(uri) == []

        push(editor, {"torchwise": {}})
        assert await editor.codes(uri) == [("TW101", 3)]


async def test_a_bad_setting_is_named_once_and_checking_goes_on(tmp_path):
    (tmp_path / "torchwise.toml").write_text('ignore = ["TW101", "nonsense"]')
    async with start_editor(tmp_path, options={"select": "TW101"}) as editor:
        for name in ("a.py", "sub/b.py"):
            assert await editor.codes(editor.open(tmp_path / name, MISMATCH)) == [("TW101", 3)]
        from_editor, from_file = (entry.message for entry in editor.client.messages)
        assert "`torchwise.select` must be a list" in from_editor
        assert "torchwise.toml: `ignore`: unknown rule `nonsense`" in from_file


async def test_settings_files_apply_live(tmp_path):
    settings = tmp_path / "torchwise.toml"
    async with start_editor(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", MISMATCH)
        assert await editor.codes(uri) == [("TW101", 3)]
        settings.write_text('severity = { TW101 = "hint" }')
        editor.changed_on_disk(settings, types.FileChangeType.Created)
        assert [found.severity for found in await editor.diagnostics(uri)] == [types.DiagnosticSeverity.Hint]
        settings.write_text('exclude = ["a.py"]')
        editor.changed_on_disk(settings, types.FileChangeType.Changed)
        assert await editor.codes(uri) == []


async def test_each_workspace_folder_is_its_own_project(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    for folder, device in ((one, "cpu"), (two, "cuda")):
        (folder / "deep/er").mkdir(parents=True)
        (folder / "helper.py").write_text(f"import torch\ndef make():\n    return torch.ones(3, device='{device}')\n")
    user = "import torch\nfrom helper import make\ntorch.ones(3).cuda() + make()\ntorch.ones(3) + make()\n"
    async with start_editor(one) as editor:
        first, second = (editor.open(folder / "deep/er/main.py", user) for folder in (one, two))
        assert (await editor.codes(first), await editor.codes(second)) == ([("TW101", 2)], [])
        event = types.WorkspaceFoldersChangeEvent([types.WorkspaceFolder(two.as_uri(), "two")], [])
        editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        assert (await editor.codes(first), await editor.codes(second)) == ([("TW101", 2)], [("TW101", 3)])


async def test_each_workspace_folder_can_have_its_own_torch(tmp_path):
    old, new, text = tmp_path / "old", tmp_path / "new", "import torch\ntorch.symeig(torch.eye(2))\n"
    for folder, version in ((old, "1.7.0"), (new, "2.13.0")):
        (folder / f"site-packages/torch-{version}.dist-info").mkdir(parents=True)
    async with start_editor(old, new, options={"sitePackages": [str(new / "site-packages")]}) as editor:
        first, second = (editor.open(folder / "a.py", text) for folder in (old, new))
        removed = await editor.codes(first)
        assert await editor.codes(second) == removed != []
        editor.configure(folderPackages={str(old): [str(old / "site-packages")]})
        assert (await editor.codes(first), await editor.codes(second)) == ([], removed)


async def test_installed_packages_get_no_squiggles(tmp_path):
    async with start_editor(tmp_path) as editor:
        assert await editor.codes(editor.open(tmp_path / "env/site-packages/lib.py", MISMATCH)) == []
