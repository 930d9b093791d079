"""Drives VS Code's workbench as a user would. Every selector that depends on VS Code's markup is here."""

import re
import time

from playwright.sync_api import TimeoutError as ActionTimeoutError
from playwright.sync_api import expect

TIMEOUT_MS = 60_000
# Shortly after the cursor or a squiggle moves, VS Code asks for code actions again and drops an open menu's commands.
SETTLE_MS = 600


class Workbench:
    def __init__(self, page, folder, server):
        self.page, self.folder, self.server = page, folder, server
        self.keyboard = page.keyboard
        self.squiggles = page.locator(".squiggly-warning:visible, .squiggly-error:visible")
        self.status = page.locator('[id="torchwise.torchwise.status"]')
        self.notifications = page.locator(".notification-list-item:visible")
        self.cells = page.locator(".notebookOverlay .code-cell-row")
        self.exception = page.locator(".exception-widget")
        self.variables = page.locator(".debug-variables .monaco-list-row")
        self.frames = page.locator(".debug-call-stack .monaco-list-row")
        self.debug_toolbar = page.locator(".debug-toolbar")
        self.console = page.locator(".repl")
        self.focused_cell = page.locator(".notebookOverlay .code-cell-row.focused")
        self.hints = page.locator('.view-line [class*="dyn-rule"]:visible')
        self.problems = page.locator(".markers-panel .monaco-list-row")
        self.walkthrough = page.locator(".gettingStartedContainer")

    def reset(self):
        """Leaves a shared window as the next test expects it."""
        self.keyboard.press("Escape")
        self.command("Notifications: Clear All Notifications")
        tabs = self.page.locator(".tabs-container .tab")
        while count := tabs.count():
            self.command("View: Revert and Close Editor")
            expect(tabs).to_have_count(count - 1)

    def print_notifications(self):
        """Toasts are gone by the time a test times out."""
        if self.page.locator(".codicon-bell-dot").count():
            self.page.locator(".codicon-bell-dot").dispatch_event("click")
            print(self.page.locator(".notifications-center .notification-list-item").all_inner_texts())

    def open(self, name):
        self.page.get_by_role("treeitem", name=name, exact=True).first.dblclick()
        expect(self.page.locator(f'.tab.active[data-resource-name="{name}"]')).to_be_visible()
        expect(self.page.locator(".view-line").first).to_be_visible()

    def open_notebook(self, name):
        """Until the built-in extensions have been registered, a notebook opens as JSON."""

        def attempt():
            self.open(name)
            if not self.page.locator(".notebookOverlay").count():
                self.page.locator(".tab.active .codicon-close").click()
            expect(self.cells.first).to_be_visible(timeout=1000)

        _retry(attempt)

    def line(self, text):
        return self.page.locator(".view-line:visible").filter(has_text=text).first

    def word(self, line, word):
        return _Word(self.line(line), word)

    def expect_at(self, name, line):
        expect(self.page.locator(f'.tab.active[data-resource-name="{name}"]')).to_be_visible()
        expect(self.page.locator('[id="status.editor.selection"]')).to_contain_text(f"Ln {line},")

    def suggest(self, label):
        """The completions with this label."""
        rows = self.page.locator(".suggest-widget .monaco-list-row:visible").filter(has_text=label)

        def attempt():
            self.keyboard.press("Escape")
            self.keyboard.press("Control+Space")
            expect(rows.first).to_be_visible(timeout=3000)

        _retry(attempt)
        return rows

    def filter_problems(self, text):
        self.page.get_by_role("textbox", name="Filter Problems").fill(text)

    def webview(self):
        ours = self.page.frame_locator('iframe.webview[src*="extensionId=torchwise"]')
        return ours.frame_locator("#active-frame").locator("body")

    def run_in_terminal(self, line, output):
        self.command("Terminal: Create New Terminal")
        screen = self.page.locator(".terminal.xterm .xterm-rows")
        expect(screen).to_contain_text(re.compile("[$#]"))
        screen.click(force=True)
        self.keyboard.type(f"{line}\n")
        expect(screen).to_contain_text(output)

    def type_after(self, line, text):
        self._point_away()
        self.line(line).click()
        self.keyboard.press("End")
        self.keyboard.type(text, delay=15)

    def save(self, name):
        self.keyboard.press("Control+s")
        expect(self.page.locator(".tab.active:not(.dirty)")).to_be_visible()
        return (self.folder / name).read_text()

    def command(self, title):
        """The palette closes if anything else takes the focus, as a new cell or view does a little later."""

        def attempt():
            self.keyboard.press("F1")
            self.page.locator(".quick-input-box input").fill(f">{title}", timeout=5000)
            self.pick(title, timeout=10_000)

        _retry(attempt)

    def pick(self, title, timeout=None):
        self.page.locator(".quick-input-list .monaco-list-row").filter(has_text=title).first.click(timeout=timeout)

    def answer(self, button):
        self.page.locator(".monaco-dialog-box").get_by_role("button", name=button).click()

    def notification(self, text):
        """A toast expires, and a fourth message within 800 ms gets none. The list under the bell has them all."""
        found = self.notifications.filter(has_text=text).first
        try:
            expect(found).to_be_visible()
        except AssertionError:
            self.command("Notifications: Show Notifications")
            expect(found).to_be_visible(timeout=5000)
        return found

    def lens(self, text):
        return self.page.locator(".codelens-decoration a").filter(has_text=text)

    def expect_status(self, icon):
        expect(self.status.locator(f".codicon-{icon}")).to_be_visible()

    def _point_away(self):
        self.page.mouse.move(5, 5)
        expect(self.page.locator(".monaco-editor .monaco-hover:visible")).to_have_count(0, timeout=5000)

    def hover(self, locator, text, across=0.5):
        """A hover does not update while it shows, and lenses move the lines, so point again until it has `text`."""
        card = self.page.locator(".monaco-hover:visible").filter(has_text=text)

        def attempt():
            self._point_away()
            self.page.mouse.move(*_point(locator, across), steps=3)
            expect(card).to_be_visible(timeout=3000)

        _retry(attempt)
        return card

    def lightbulb(self, locator):
        """If diagnostics change while the focus is elsewhere, the bulb stays hidden until the cursor has moved."""
        bulb = self.page.locator('.lightBulbWidget:visible, .glyph-margin-widgets [class*="codicon-gutter-lightbulb"]')

        def attempt():
            self.page.mouse.click(*_point(locator))
            self.keyboard.press("ArrowRight")
            self.keyboard.press("ArrowLeft")
            expect(bulb.first).to_be_visible(timeout=3000)

        _retry(attempt)
        return bulb.first

    def quick_fix(self, locator, title, by_keyboard=False):
        """The debugger's arrow can take the lightbulb's place, which leaves the keyboard."""
        row = self.page.locator(".action-widget .monaco-list-row").filter(has_text=title).first

        def attempt():
            self.keyboard.press("Escape")
            if by_keyboard:
                self.page.mouse.click(*_point(locator, 0.1))
                self.keyboard.press("Control+.")
            else:
                bulb = self.lightbulb(locator)
                self.page.wait_for_timeout(SETTLE_MS)
                self.page.mouse.click(*_point(bulb))
            expect(row).to_be_visible(timeout=3000)
            # The menu ignores clicks until the pointer has moved.
            self.page.mouse.move(*_point(row), steps=3)
            self.page.mouse.click(*_point(row))
            self.page.wait_for_timeout(SETTLE_MS)
            assert not self.notifications.filter(has_text="Actual command not found").count()

        _retry(attempt)

    def press_cell_button(self, line, title):
        """A cell's toolbar can miss its first update, VS Code's own buttons too, until the focus leaves and returns."""
        button = self.cells.filter(has_text=line).get_by_role("button", name=title)

        def attempt():
            self.command("View: Focus into Primary Side Bar")
            self.line(line).click()
            expect(button).to_be_visible(timeout=3000)

        _retry(attempt)
        button.click()

    def set_cell_language(self, language):
        self.focused_cell.locator(".cell-status-item").filter(has_text="Plain Text").click()
        self.page.locator(".quick-input-box input").fill(language)
        self.pick(language)

    def debug_action(self, icon):
        self.debug_toolbar.locator(f".codicon-debug-{icon}").click()

    def stop_debugging(self):
        self.debug_action("stop")
        expect(self.debug_toolbar).to_be_hidden()


class _Word:
    """Part of a line to point at. How a line is split into elements depends on the theme and the decorations."""

    _MEASURE = """(line, word) => {
        const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT), range = document.createRange();
        while (texts.nextNode()) {
            const start = texts.currentNode.data.indexOf(word);
            if (start < 0) continue;
            range.setStart(texts.currentNode, start);
            range.setEnd(texts.currentNode, start + word.length);
            return range.getBoundingClientRect().toJSON();
        }
    }"""

    def __init__(self, line, word):
        self.bounding_box = lambda: line.evaluate(self._MEASURE, word)


def _point(locator, across=0.5):
    box = locator.bounding_box()
    assert box, "it is not on the screen"
    return box["x"] + box["width"] * across, box["y"] + box["height"] / 2


def _retry(attempt):
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while True:
        try:
            return attempt()
        except (AssertionError, ActionTimeoutError):
            if time.monotonic() > deadline:
                raise
