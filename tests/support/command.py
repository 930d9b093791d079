"""Runs `torchwise check` in a process of its own, as a user does."""

import json
import subprocess
import sys

CHECK = [sys.executable, "-m", "torchwise", "check"]
MISMATCH = "import torch\na = torch.zeros(3).cuda()\nb = torch.ones(3)\nc = a + b\n"


def check(folder, *arguments, command=CHECK, **options):
    """The finished process, with its parsed output as `findings`."""
    done = subprocess.run(
        [*command, "--output-format=json", *arguments], cwd=folder, capture_output=True, timeout=300, **options
    )
    done.stderr = done.stderr.decode()
    done.findings = json.loads(done.stdout) if done.stdout else None
    return done


def places(done):
    return [(finding["path"], finding["line"], finding["code"]) for finding in done.findings]
