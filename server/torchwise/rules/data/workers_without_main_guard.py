"""A script starts a loader's workers outside `if __name__ == "__main__":`.

A spawned worker imports the script again, and so tries to start workers of its own: "An attempt has been made to
start a new process before the current process has finished its bootstrapping phase". It works where workers are
forked, as on Linux before Python 3.14, but not on Windows or macOS. Notebooks are not reported.

## Bad

```python
from torch.utils.data import DataLoader

for batch in DataLoader(range(8), num_workers=2):
    print(batch)
```

## Good

```python
from torch.utils.data import DataLoader

def main():
    for batch in DataLoader(range(8), num_workers=2):
        print(batch)

if __name__ == "__main__":
    main()
```

## Fix

Move the work into a function, and call it under the guard. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.loading.events import LoaderStarted
from torchwise.project import reads
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule

RULE = Rule("TW712", "workers-without-main-guard", __doc__)
_NEEDS_NO_GUARD = r"""(?m)__name__\s*[=!]=|["']fork["']|^# ?%%"""


@RULE.on(LoaderStarted)
def _check(event: LoaderStarted, judge: Judge) -> Iterator[Report]:
    it = judge.it
    if it.entry is not None or not event.options.workers or it.file.path.suffix != ".py":
        return
    if not it.reads.ask(reads.file_matches, it.file.path, _NEEDS_NO_GUARD):
        first = judge.recall(RULE, lambda: event.at)  # one guard mends every loader in the file
        message = 'This starts workers outside `if __name__ == "__main__":`, which fails on Windows and macOS.'
        if first == event.at:
            yield Report(
                INFORMATION, message, first, [(event.options.at, "This loader has workers")], cause=first.statement
            )
