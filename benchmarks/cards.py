"""Times hover cards, and the background look-up of signatures in the torch beside this interpreter."""

import importlib.util
import statistics
import time
from pathlib import Path

from torchwise.ide.cards import Signatures, cards, describe
from torchwise.library import table

NAMES = ["torch.mul", "torch.Tensor.narrow", "torch.nn.GELU", "torch.nn.functional.elu", "torch.linalg.det"]


def seconds(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    print(f"first card: {seconds(lambda: describe('torch.Tensor.view')) * 1e3:.0f} ms")
    written = {card.title for card in cards().values()}
    others = sorted(table.names() - set(cards()))
    median = statistics.median(seconds(lambda name=name: describe(name)) for name in others)
    print(f"{len(written)} written cards for {len(cards())} names")
    print(f"measured facts for {sum(describe(name) is not None for name in others)} more, median {median * 1e3:.2f} ms")

    site, signatures = [Path(importlib.util.find_spec("torch").origin).parents[1]], Signatures()
    for name in NAMES:
        asking = seconds(lambda name=name: signatures.get(name, site))
        print(f"{name}: asked in {asking * 1e3:.1f} ms, ready after {seconds(lambda: signatures.wait(120)):.2f} s")
    status = Path(f"/proc/{signatures.pid}/status")
    if status.exists():
        print("reader's peak memory:", status.read_text().partition("VmHWM:")[2].split()[0], "kB")
    signatures.close()


if __name__ == "__main__":
    main()
