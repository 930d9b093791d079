"""Confirming a finding from the editor, on simulated CUDA."""

import json

from playwright.sync_api import expect
from support.tools import uses_vsix

pytestmark = uses_vsix

REPRODUCED = "reproduced on simulated CUDA"

ENDLESS = """\
import time

import torch


def shift(x: torch.Tensor):
    return x + torch.ones(3)


if torch.cuda.is_available() and time.time() < 0:
    shift(torch.zeros(3, device="cuda"))
shift(torch.zeros(3))
while True:
    time.sleep(0.1)
"""


def test_the_lens_runs_unsaved_text_and_restart_sees_the_fix(vscode):
    editor = vscode()
    editor.open("denoise_cells.py")
    on_disk = (editor.folder / "denoise_cells.py").read_text()
    editor.type_after("# %% One step", "\nunsaved = 41 + 1")
    editor.lens("Confirm").nth(2).click()

    expect(editor.exception).to_contain_text("same device")
    expect(editor.frames.filter(has_text="denoise_cells.py")).to_contain_text("18:")
    expect(editor.variables.filter(has_text="noise =")).to_contain_text("cpu")
    expect(editor.variables.filter(has_text="clean =")).to_contain_text("cuda:0")
    expect(editor.variables.filter(has_text="unsaved =")).to_contain_text("42")
    editor.notification(f"Device mismatch at line 18 of denoise_cells.py, {REPRODUCED}")
    assert (editor.folder / "denoise_cells.py").read_text() == on_disk
    expect(editor.hover(editor.squiggles, REPRODUCED)).to_contain_text("TW101")

    editor.quick_fix(editor.squiggles, "device=", by_keyboard=True)
    expect(editor.squiggles).to_have_count(0)
    editor.debug_action("restart")
    editor.notification("Passed on simulated CUDA")


def test_the_cell_toolbar_of_a_notebook(vscode):
    editor = vscode()
    editor.open_notebook("forecast.ipynb")
    editor.press_cell_button("state = torch.zeros", "Run Cell and Confirm")
    expect(editor.exception).to_contain_text("hidden")
    editor.notification(f"Device mismatch at line 2 of cell 4, {REPRODUCED}")
    expect(editor.console).to_contain_text("Cell 3")
    expect(editor.console).not_to_contain_text("pydevd")
    editor.stop_debugging()
    expect(editor.hover(editor.squiggles, REPRODUCED)).to_contain_text("TW101")


def test_an_uncalled_function_gets_a_cell_that_reaches_it(vscode, folder):
    notebook = json.loads((folder / "forecast.ipynb").read_text())
    source = "import torch\n\ndef shift(x: torch.Tensor):\n    return x + torch.ones(x.shape)"
    notebook["cells"] = [{**notebook["cells"][1], "source": source}]
    (folder / "helper.ipynb").write_text(json.dumps(notebook))
    editor = vscode()
    editor.open_notebook("helper.ipynb")
    editor.quick_fix(editor.squiggles, "Insert a cell")
    expect(editor.cells).to_have_count(2)
    expect(editor.focused_cell).to_contain_text("cuda")
    editor.command("torchwise: Run Cell and Confirm")
    editor.notification(f"Device mismatch at line 4 of cell 1, {REPRODUCED}")
    editor.stop_debugging()


def test_a_long_run_offers_to_stop_once_the_line_has_passed(vscode, folder):
    (folder / "endless.py").write_text(ENDLESS)
    editor = vscode()
    editor.open("endless.py")
    editor.quick_fix(editor.squiggles, "Confirm by running")
    editor.notification("Line 7 ran without an error").get_by_role("button", name="Cancel").click()
    editor.notification("Passed on simulated CUDA")
    expect(editor.debug_toolbar).to_be_hidden()
    editor.hover(editor.squiggles, "passed this line")

    editor.quick_fix(editor.squiggles, "Confirm by running")
    offer = editor.notification("Line 7 ran without an error")
    editor.type_after("import time", "  # edited")
    offer.get_by_role("button", name="Cancel").click()
    editor.notification("The code was edited during the run")
    expect(editor.hover(editor.squiggles, "TW101")).not_to_contain_text("passed this line")


def test_launch_json_with_a_breakpoint_and_a_missing_interpreter(vscode, folder):
    common = {"type": "torchwise", "request": "launch", "program": "${file}"}
    configurations = [
        {**common, "name": "this cell", "cellAt": "${lineNumber}"},
        {**common, "name": "elsewhere", "python": "/no/such/python"},
    ]
    (folder / ".vscode").mkdir()
    (folder / ".vscode/launch.json").write_text(json.dumps({"version": "0.2.0", "configurations": configurations}))
    editor = vscode()
    editor.open("denoise_cells.py")
    editor.expect_status("check")
    editor.line("clean = torch.rand").click()
    editor.keyboard.press("F9")
    editor.keyboard.press("F5")
    expect(editor.frames.filter(has_text="denoise_cells.py")).to_contain_text("13:")
    editor.debug_action("continue")
    editor.notification("Passed on simulated CUDA. Cell 3 ran without error.")

    editor.command("Debug: Select and Start Debugging")
    editor.pick("elsewhere")
    editor.notification("/no/such/python (from launch.json) does not exist.")
