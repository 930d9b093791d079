"""What the data rules share: the batches of every loader, its dataset's class, and how its workers start."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torchwise.engine.calls import Call
from torchwise.engine.classes import Class
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.values import Value, is_none, leaves
from torchwise.library.data import CONFIGURED, SUBSET, make_batches
from torchwise.library.events import Finished
from torchwise.library.loading.events import LoaderBuilt, LoaderStarted, Sampled
from torchwise.library.loading.options import POSITIONS, Options
from torchwise.library.loading.sampling import on_the_side
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import Judge, Report, Rule

SampleCheck = Callable[[Sampled, Judge], Iterable[Report]]
MAX_IDLE = 4
_CHOOSES_START = r"""(?:set_start_method|get_context)\(\s*(?!["']fork["'])|\b(?:mp|multiprocessing)\.spawn\("""


def on_batches(rule: Rule) -> Callable[[SampleCheck], SampleCheck]:
    """Check a loader's batches when it runs, or at the end if it was only handed on, say to a framework."""

    def register(check: SampleCheck) -> SampleCheck:
        @rule.on(LoaderBuilt)
        def built(event: LoaderBuilt, judge: Judge) -> None:
            judge.recall(on_batches, dict[Instance, Options])[event.loader] = event.options

        @rule.on(LoaderStarted)
        def started(event: LoaderStarted, judge: Judge) -> None:
            judge.recall(on_batches, dict[Instance, Options]).pop(event.loader, None)

        @rule.on(Finished)
        def finished(event: Finished, judge: Judge) -> Iterator[Report]:
            for made in judge.recall((on_batches, "idle"), lambda: _idle_batches(judge)):
                yield from check(made, judge)

        rule.on(Sampled)(check)
        return check

    return register


def _idle_batches(judge: Judge) -> list[Sampled]:
    it = judge.it
    built = judge.recall(on_batches, dict[Instance, Options])
    idle = [options for loader, options in built.items() if CONFIGURED in loader.fields][:MAX_IDLE]
    return on_the_side(
        it, lambda: [replace(make_batches(it, options, options.call), has_run=False) for options in idle]
    )


def tensors_in(values: Iterable[Value]) -> list[Tensor]:
    return [leaf for value in values for leaf in leaves(value) if isinstance(leaf, Tensor)]


def may_spawn(options: Options) -> bool:
    """Whether the program picks how its workers start."""
    context = options["multiprocessing_context"]
    if not is_none(context):
        return bool(constant(context) != "fork")
    it = options.it
    in_file = it.reads.ask(reads.file_matches, it.file.path, _CHOOSES_START)
    return in_file or it.reads.ask(reads.program_matches, it.file.path, _CHOOSES_START)


def source_dataset(options: Options) -> Value:
    """The dataset, or the one that it is a subset of."""
    dataset = options["dataset"]
    for _ in range(3):
        if isinstance(dataset, Instance) and dataset.is_a(SUBSET):
            dataset = dataset.fields.get("dataset", dataset)
    return dataset


def method_place(options: Options, name: str) -> Place | None:
    """Where the dataset's class defines a method."""
    dataset = source_dataset(options)
    method = dataset.cls.lookup(options.it, name) if isinstance(dataset, Instance) else None
    return Place(method.file, method.node) if isinstance(method, Function) else None


def sample_place(options: Options) -> Place | None:
    """The statement that gives a sample, if there is just one."""
    method = method_place(options, "__getitem__") or method_place(options, "__iter__")
    if method is None:
        return None
    exits = [node for node in ast.walk(method.node) if isinstance(node, ast.Return | ast.Yield)]
    return method.to(exits[0]) if len(exits) == 1 else method


def own_classes(instance: Instance) -> list[Class]:
    return [cls for cls in instance.cls.mro if isinstance(cls, Class)]


def set_option(call: Call, name: str, text: str) -> list[Edit] | None:
    """Change an argument that the call to `DataLoader` spells out."""
    given = syntax.argument(call.at, POSITIONS[name] if len(call.args) > POSITIONS[name] else None, name)
    return given and edits.replace(given, text)
