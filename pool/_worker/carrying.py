"""Taking all that a worker holds into the pool's next job, by way of two files.

Unlike a checkpoint, this is read by the same release, for the same owner. So slots and classes
keep their names, and the new worker takes the old one's identity.
"""

import importlib
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pool._checkpoints.parts import read_part, write_part
from pool._protocol.work import Work
from pool._serialization.pickling import unpack
from pool._worker import generators
from pool._worker.carried_values import pack_tables
from pool._worker.environment import EnvironmentSync
from pool._worker.notebook import Notebook
from pool._worker.variables import VariableStore

# What Dask holds here, once it runs; and until then, what it held in the last job.
dask_data: Callable[[], Mapping[Any, Any]] = dict
arrived_for_dask: dict[Any, Any] = {}


class Carrier:
    """Writes this worker's state, or reads its forerunner's. It prints why anything is left."""

    def __init__(
        self, rank: int, store: VariableStore, notebook: Notebook, environment: EnvironmentSync
    ) -> None:
        self._rank = rank
        self._store = store
        self._notebook = notebook
        self._environment = environment
        self._shells_own = dict(store.namespace)

    def write(self, folder: str, identity: str) -> bool:
        try:
            values = self._store.contents(self._shells_own)
            values["dask"] = {**arrived_for_dask, **dask_data()}
            context = getattr(self._notebook, "context", None)
            setting = {
                "identity": identity,
                "context": context and pickle.dumps(context),
                "changes": self._environment.own_changes(),
                "modules": _submodules(values["namespace"]),
                "generators": generators.states(),
            }
            values["modules"] = self._environment.module_data()
            payload, left_behind = pack_tables(values, self._store.namespace)
            Path(folder).mkdir(mode=0o700, exist_ok=True)
            write_part(Path(folder, f"{self._rank}-setting"), [memoryview(pickle.dumps(setting))])
            write_part(Path(folder, f"{self._rank}-values"), payload)
        except Exception as error:
            _complain(
                f"Its variables cannot be written to {folder} for the next job, and are lost",
                error,
                "The option `state_dir` moves that folder.",
            )
            return False
        for text in left_behind:
            print(f"{text}. Make it again there.", file=sys.stderr)
        return True

    def read(self, folder: str) -> str | None:
        """Returns the identity that this worker has taken over, if all went well."""
        try:
            setting = unpack(read_part(Path(folder, f"{self._rank}-setting")))
            if setting["context"]:
                self._notebook.learn(Work(id=0, context=setting["context"]))
                self._environment.follow(self._notebook.context)
                self._environment.repeat_changes(setting["changes"])
                self._environment.enter_folder(for_block=True)
            for name in setting["modules"]:
                _try_import(name)
            values = unpack(read_part(Path(folder, f"{self._rank}-values")))
            self._environment.set_module_data(values.pop("modules"))
            generators.set_states(setting["generators"])
        except Exception as error:
            _complain("The variables of the last job cannot be loaded, and are lost", error)
            return None
        arrived_for_dask.update(values.pop("dask"))
        self._store.take(values)
        self._environment.note_imports()
        return str(setting["identity"])


def _submodules(namespace: Mapping[str, Any]) -> list[str]:
    """After `import a.b`, a variable holds `a` alone."""
    packages = tuple(f"{v.__name__}." for v in namespace.values() if type(v) is types.ModuleType)
    return [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name]


def _try_import(name: str) -> None:
    try:
        importlib.import_module(name)
    except Exception:  # some exist only as a side effect of others
        return


def _complain(what: str, error: Exception, advice: str = "") -> None:
    print(f"{what} ({type(error).__name__}: {error}). {advice}".rstrip(), file=sys.stderr)
