"""Making tqdm's notebook bars text bars, since a worker's widgets would never move."""

import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULES = ("tqdm.notebook", "tqdm.autonotebook")


class _TextBars(Loader):
    """An import hook that supplies those modules. `tqdm.auto` is built on the second."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        text_bar: Any = sys.modules["tqdm"].tqdm

        class tqdm(text_bar):
            def __init__(self, *args: Any, display: bool = True, **options: Any) -> None:
                # Hugging Face passes None, which hides a text bar that is not on a terminal.
                options["disable"] = bool(options.get("disable")) or not display
                super().__init__(*args, **options)

        def trange(*args: int, **options: Any) -> tqdm:
            return tqdm(range(*args), **options)

        tqdm.__module__, tqdm.__qualname__ = module.__name__, "tqdm"
        vars(module).update(tqdm=tqdm, tqdm_notebook=tqdm, trange=trange, tnrange=trange)


def use_text_bars() -> None:
    sys.meta_path.insert(0, _TextBars())
