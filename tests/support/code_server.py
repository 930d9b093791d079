"""Runs a throw-away code-server on the loopback interface."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time

SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.tips.enabled": False,
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "editor.quickSuggestions": {"other": "off"},
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
    "files.hotExit": "off",
    "git.enabled": False,
    "remote.autoForwardPorts": False,
    "terminal.integrated.defaultProfile.linux": "sh",
    "terminal.integrated.gpuAcceleration": "off",
    "terminal.integrated.profiles.linux": {"sh": {"path": shutil.which("sh")}},
    "telemetry.telemetryLevel": "off",
    # Hints become part of a line's text, and move it as they arrive.
    "editor.inlayHints.enabled": "off",
}
# What code-server's launcher needs. The test's PATH holds nothing else, so each test decides which Python there is.
PROGRAMS = ["bash", "sh", "dirname", "readlink", "uname", "node"]


class CodeServer:
    def __init__(self, program, home, extensions):
        self.home = home
        self.user_data = home / "user-data"
        self.command = [str(program), "--user-data-dir", str(self.user_data), "--extensions-dir", str(extensions)]
        self.bin = home / "bin"
        self.bin.mkdir(parents=True)
        for name in PROGRAMS:
            if found := shutil.which(name, path=program.parent) or shutil.which(name):
                (self.bin / name).symlink_to(found)

    def _env(self, path=()):
        return {
            "PATH": os.pathsep.join(map(str, [*path, self.bin])),
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OMP_NUM_THREADS": "1",
            "EXTENSIONS_GALLERY": "{}",
            # A login shell would put the machine's Python back on PATH.
            "SHELL": shutil.which("true"),
        }

    def install(self, vsix):
        command = [*self.command, "--install-extension", str(vsix)]
        done = subprocess.run(command, env=self._env(), capture_output=True, text=True, timeout=300)
        assert "successfully installed" in done.stdout, done.stdout + done.stderr

    def configure(self, settings):
        # As under Remote-SSH, an interpreter in the user's settings is meant for the other machine.
        machine = {name: value for name, value in settings.items() if name == "torchwise.python"}
        user = {name: value for name, value in {**SETTINGS, **settings}.items() if name not in machine}
        for scope, values in (("User", user), ("Machine", machine)):
            (self.user_data / scope).mkdir(parents=True, exist_ok=True)
            (self.user_data / scope / "settings.json").write_text(json.dumps(values))

    def log(self):
        """The text of the extension's log channel."""
        return "".join(file.read_text() for file in self.user_data.glob("logs/**/torchwise.log"))

    @contextlib.contextmanager
    def serve(self, path, trusted):
        flags = "--bind-addr 127.0.0.1:0 --auth none --disable-telemetry --disable-update-check --disable-proxy"
        flags += " --disable-getting-started-override --ignore-last-opened"
        flags += " --disable-workspace-trust" if trusted else ""
        output = self.home / "code-server.log"
        with output.open("w") as sink:
            process = subprocess.Popen(
                self.command + flags.split(),
                env=self._env(path),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            yield eventually(lambda: re.search(r"listening on (http://\S+)", output.read_text()), output.read_text)[1]
        finally:
            # The launcher is a shell script that does not exec.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def eventually(condition, explain=lambda: "the condition never held", seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return result
