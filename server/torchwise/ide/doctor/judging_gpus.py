"""Judges the driver, the visible devices and the build's kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from torchwise.ide.doctor.facts import Card, Facts, Step
from torchwise.ide.doctor.report import Check

_OLDEST_DRIVER = {9: 384, 10: 410, 11: 450, 12: 525, 13: 580}
"""By CUDA's major version. Later minor versions run on the same drivers."""
_FIRST_CUDA = {(8, 0): "11.0", (8, 6): "11.1", (8, 9): "11.8", (9, 0): "11.8", (10, 0): "12.8", (12, 0): "12.8"}
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([a-z]?)")
_CHOOSE = "pytorch.org/get-started gives the command"


def judge_gpus(facts: Facts) -> Iterator[Check]:
    yield from _driver(facts)
    if "cuda" not in facts.steps:
        return
    visibility = list(_visibility(facts))
    yield from visibility
    if facts.of("cuda").get("devices"):
        yield from _devices(facts)
    elif not visibility or not _built_for_gpu(facts):
        yield from _no_device(facts)


def _built_for_gpu(facts: Facts) -> bool:
    return bool(facts.of("torch").get("cuda") or facts.of("torch").get("hip"))


def _driver(facts: Facts) -> Iterator[Check]:
    driver = facts.driver
    if driver is None:
        return
    if driver.error is None:
        yield Check("driver", "ok", f"NVIDIA driver {driver.version}, with {_gpus(len(driver.cards))}.")
    elif re.search("GPU is lost|fallen off the bus|Unable to determine the device handle", driver.error):
        remedy = "Reboot. If it recurs, check the card's cooling, power and seating, and `dmesg` for Xid errors."
        yield Check("gpu-lost", "problem", "The driver has lost contact with a GPU.", remedy, driver.error)
    elif "version mismatch" in driver.error:
        message = "The loaded NVIDIA kernel module is another version than the driver's libraries."
        yield Check("driver-mismatch", "problem", message, "Reboot, to finish the driver's update.", driver.error)
    else:
        matters = facts.of("torch").get("cuda") and not facts.of("cuda").get("devices")
        remedy = (
            "If this machine has an NVIDIA GPU, reinstall its driver and reboot. Start a container with `--gpus all`."
        )
        yield Check("driver-failed", "problem" if matters else "note", "`nvidia-smi` fails.", remedy, driver.error)


def _visibility(facts: Facts) -> Iterator[Check]:
    value = facts.variables.get("CUDA_VISIBLE_DEVICES")
    if value is None or not facts.of("torch").get("cuda"):
        return
    shown = f"`CUDA_VISIBLE_DEVICES={value.replace('`', chr(39))}`"
    count = len(facts.of("cuda").get("devices", ()))
    cards = facts.driver.cards if facts.driver and not facts.driver.error else ()
    entries = [entry.strip() for entry in value.split(",")]
    if entries[0] in ("", "-1", "NoDevFiles"):
        yield Check("gpus-hidden", "note", f"{shown} hides every GPU.", "Unset it to use one.")
    elif count < len(list(filter(None, entries))) and (fault := _bad_entry(entries, cards)):
        remedy = "List each GPU once, by its index or UUID from `nvidia-smi -L`, with commas and no brackets or quotes."
        yield Check("visible-devices", "problem", f"{shown} {fault}, so torch sees {_gpus(count)}.", remedy)
    elif count and entries != [str(index) for index in range(len(entries))]:
        names = "`cuda:0`" if count == 1 else f"`cuda:0` to `cuda:{count - 1}`"
        remedy = "A higher index raises `invalid device ordinal`."
        yield Check("gpus-renumbered", "note", f"{shown} leaves {_gpus(count)}, known to torch as {names}.", remedy)


def _bad_entry(entries: list[str], cards: Sequence[Card]) -> str | None:
    for position, entry in enumerate(entries):
        if entry in ("", "-1") or entry.startswith("MIG-"):
            continue
        if entry in entries[:position]:
            return "names a GPU twice"
        if entry.startswith("GPU-"):
            if cards and not any(card.uuid.startswith(entry) for card in cards):
                return "names a UUID that no GPU here has"
        elif not re.fullmatch(r"[0-9]{1,6}", entry):
            return "is not a list of indices or UUIDs"
        elif cards and int(entry) >= len(cards):
            return f"names GPU {entry}, but this machine has {_gpus(len(cards))}, counted from 0"
    return None


def _no_device(facts: Facts) -> Iterator[Check]:
    build, driver, step = facts.of("torch"), facts.driver, facts.steps["cuda"]
    said = step.error or "\n".join(step.warnings) or None
    cards = driver.cards if driver else ()
    if not _built_for_gpu(facts):
        if cards:
            message = f"This machine has a GPU ({cards[0].name}), but this torch is built without CUDA."
            yield Check("cpu-build", "problem", message, f"Uninstall torch, and install a CUDA build: {_CHOOSE}.")
        elif build["accelerator"]:
            yield Check("gpu", "ok", f"The `{build['accelerator']}` device is available.")
        else:
            yield Check("no-gpu", "note", "This torch is built without CUDA, and no NVIDIA GPU was found.")
    elif _driver_is_old(facts, said):
        oldest = _OLDEST_DRIVER.get(_major(build["cuda"]))
        remedy = f"Update the driver{f' to {oldest} or later' if oldest else ''}, or install torch for an older CUDA."
        yield Check("old-driver", "problem", f"The NVIDIA driver is too old for CUDA {build['cuda']}.", remedy, said)
    elif driver and driver.error:
        return
    elif cards or step.error or (said and "no NVIDIA driver" not in said):
        remedy = (
            "Reboot if the driver was updated or the machine slept. Check that you may open the GPU's device files."
        )
        yield Check("cuda-unavailable", "problem", "torch is built for a GPU, but cannot start one.", remedy, said)
    else:
        remedy = "If this machine has one, install its driver. Start a container with `--gpus all`."
        yield Check("no-gpu", "note", "No GPU was found, so torch runs on the CPU.", remedy)


def _driver_is_old(facts: Facts, said: str | None) -> bool:
    if re.search("driver on your system is too old|driver version is insufficient", said or ""):
        return True
    version, cuda = facts.driver and facts.driver.version, facts.of("torch")["cuda"]
    return bool(version and cuda and _major(version) < _OLDEST_DRIVER.get(_major(cuda), 0))


def _devices(facts: Facts) -> Iterator[Check]:
    kernels = facts.steps.get("kernels", Step())
    # ROCm names its architectures in another way, so there only running a kernel tells.
    built = facts.of("cuda").get("architectures", []) if facts.of("torch")["cuda"] else []
    for index, device in enumerate(facts.of("cuda")["devices"]):
        capability = (device["capability"][0], device["capability"][1])
        name = f"`cuda:{index}` ({device['name']}, capability {capability[0]}.{capability[1]})"
        errors = kernels.facts.get("errors", [])
        ran = index < len(errors) and errors[index] is None
        error = errors[index] if index < len(errors) else kernels.error
        code = _code_for(capability, built)
        if re.search("no kernel image|invalid device function", error or "") or (built and not code and not ran):
            has = f" It is built for {', '.join(built)}." if built else ""
            message = f"This torch has no kernels for {name}.{has}"
            yield Check("no-kernel-image", "problem", message, _other_build(capability, built), error)
        elif error and re.search("out of memory|busy or unavailable", error):
            yield Check("gpu-busy", "note", f"{name} is full or taken.", "`nvidia-smi` shows what is using it.", error)
        elif error:
            remedy = "Look for errors in `nvidia-smi` and `dmesg`, and reboot. If it stays, reinstall the driver."
            yield Check("gpu-failed", "problem", f"A small operation fails on {name}.", remedy, error)
        elif built and code != "sm":
            message = (
                f"{name} works, but this torch has no kernels built for it. It may start slowly, or fail in some ops."
            )
            yield Check("no-native-kernels", "note", message, _other_build(capability, built))
        else:
            yield Check("gpu", "ok", f"{name} {'runs' if ran else 'is visible'}.")


def _code_for(capability: tuple[int, int], built: Sequence[str]) -> str | None:
    """Machine code (`sm`) runs on later GPUs of its major version, and PTX (`compute`) on all later ones."""
    kinds = set()
    for found in filter(None, map(_ARCHITECTURE.fullmatch, built)):
        target = int(found[2]), int(found[3])
        bound_to_major = found[1] == "sm" or found[4] == "f"
        if target == capability or (
            target < capability and found[4] != "a" and (target[0] == capability[0] or not bound_to_major)
        ):
            kinds.add(found[1])
    return max(kinds, default=None)


def _other_build(capability: tuple[int, int], built: Sequence[str]) -> str:
    targets = [(int(found[2]), int(found[3])) for found in map(_ARCHITECTURE.fullmatch, built) if found]
    source = f"or build it with `TORCH_CUDA_ARCH_LIST={capability[0]}.{capability[1]}`"
    if targets and capability < min(targets):
        return f"Install a torch for an older CUDA, or an older torch, that still supports this GPU, {source}."
    cuda = f" for CUDA {_FIRST_CUDA[capability]} or later" if capability in _FIRST_CUDA else ""
    return f"Install a torch{cuda} that supports this GPU ({_CHOOSE}), {source}."


def _major(version: str | None) -> int:
    digits = re.match(r"\d+", version or "")
    return int(digits[0]) if digits else 0


def _gpus(number: int) -> str:
    return f"{number or 'no'} GPU{'s' * (number > 1)}"
