"""Squiggles, hovers and fixes from the packaged extension."""

import json
import os
import re

from playwright.sync_api import expect
from support.tools import uses_vsix

pytestmark = uses_vsix

SOURCE = """\
import torch


def jitter(images: torch.Tensor):
    flat = images.view(len(images), -1)
    scale = 0.1
"""


def test_a_mismatch_is_underlined_while_typing_explained_and_fixed(vscode, folder):
    (folder / "jitter.py").write_text(SOURCE)
    (folder / ".vscode").mkdir()
    (settings := folder / ".vscode/settings.json").write_text("{}")
    editor = vscode()
    editor.open("jitter.py")
    editor.expect_status("check")
    editor.hover(editor.line("images.view").get_by_text("images.view"), "shares", across=0.9)
    expect(editor.squiggles).to_have_count(0)

    editor.type_after("scale = 0.1", "\nreturn flat + scale * torch.randn(flat.shape)")
    expect(editor.squiggles).to_have_count(1)
    assert (folder / "jitter.py").read_text() == SOURCE
    expect(editor.hover(editor.squiggles, "TW101")).to_contain_text("CPU")

    settings.write_text(json.dumps({"torchwise.ignore": ["device-mismatch"]}))
    expect(editor.squiggles).to_have_count(0)
    settings.write_text("{}")
    expect(editor.squiggles).to_have_count(1)

    editor.quick_fix(editor.squiggles, "device=")
    expect(editor.squiggles).to_have_count(0)
    assert "torch.randn(flat.shape, device=" in editor.save("jitter.py")


def test_the_picture_in_the_readme(vscode, tmp_path):
    """TORCHWISE_SCREENSHOT names the file to save it to."""
    settings = {"workbench.colorTheme": "Default Dark Modern", "editor.hover.above": False}
    settings["editor.inlayHints.enabled"] = "on"
    editor = vscode(settings, viewport={"width": 1000, "height": 700}, device_scale_factor=1.5)
    editor.open("attention.py")
    editor.keyboard.press("Control+b")
    expect(editor.squiggles.first).to_be_visible()
    expect(editor.hints.first).to_be_visible()
    bulb = editor.lightbulb(editor.squiggles.first)
    # VS Code drops a hover's request for fixes if any extension registers a provider meanwhile, and does not ask again.
    card = editor.hover(editor.squiggles.first, re.compile("Quick Fix"))
    expect(bulb).to_be_visible()
    expect(card).to_contain_text("self.future")
    picture = os.environ.get("TORCHWISE_SCREENSHOT", tmp_path / "squiggle.png")
    editor.page.screenshot(path=picture, animations="disabled", clip=editor.page.locator(".part.editor").bounding_box())
