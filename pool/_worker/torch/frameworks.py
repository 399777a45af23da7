"""All that is particular to accelerate, which Hugging Face's Trainer uses too, and to Lightning.

Each takes a process to be one rank of one job for life, and a worker is not. Their private parts
are used here only. tests/cluster/test_frameworks.py runs the real packages.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pool._common.importing import AfterImport

_LIGHTNINGS = ("lightning.fabric", "lightning_fabric")


def _accelerate_states() -> list[dict[str, Any]]:
    module = sys.modules.get("accelerate.state")
    kinds = (
        getattr(module, n, None) for n in ("PartialState", "AcceleratorState", "GradientState")
    )
    return [kind._shared_state for kind in kinds if kind is not None]


def forget_group() -> None:
    """Have accelerate look at the environment again."""
    for state in _accelerate_states():
        state.clear()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Make this worker seem to be in no process group, and forget what is done meanwhile."""
    states = list(map(dict, _accelerate_states()))
    forget_group()
    with contextlib.ExitStack() as undo:

        def replace(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if dist := getattr(sys.modules.get("torch.distributed"), "GroupMember", None):
            replace(dist, "WORLD", None)
        for package in _LIGHTNINGS:
            if hasattr(
                module := sys.modules.get(f"{package}.utilities.rank_zero"), "rank_zero_only"
            ):
                replace(vars(module)["rank_zero_only"], "rank", 0)
        yield
    forget_group()
    for state, kept in zip(_accelerate_states(), states, strict=False):
        state.update(kept)


class _OutsideBlocks:
    """Lightning's "is this a notebook?". If so it refuses DDP, or forks ranks of its own."""

    def __init__(self, in_block: Callable[[], bool]) -> None:
        self._in_block = in_block

    def __bool__(self) -> bool:
        return not self._in_block()


def install(in_block: Callable[[], bool], before_training: Callable[[], None]) -> None:
    """Adapt each framework when it is imported. They call `before_training` as they set up."""

    def announce(name: str, module: object) -> None:
        kind = getattr(module, name)
        initialise = kind.__init__

        @functools.wraps(initialise)
        def __init__(*args: Any, **kwargs: Any) -> None:
            before_training()
            initialise(*args, **kwargs)

        kind.__init__ = __init__

    for module, name in [
        ("accelerate.accelerator", "Accelerator"),
        ("transformers.training_args", "TrainingArguments"),
        *(
            (f"{package}.plugins.environments.torchelastic", "TorchElasticEnvironment")
            for package in _LIGHTNINGS
        ),
    ]:
        AfterImport(module, functools.partial(announce, name)).install()
    for package in _LIGHTNINGS:
        AfterImport(
            f"{package}.utilities.imports",
            lambda found: setattr(found, "_IS_INTERACTIVE", _OutsideBlocks(in_block)),
        ).install()
