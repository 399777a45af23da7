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
from pool._serialization.pickling import Packer, unpack
from pool._spmd.api import spmd
from pool._transport.mailbox import Payload
from pool._worker import generators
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
            values = self._store.contents(self._shells_own | {"spmd": spmd})
            values["dask"] = {**arrived_for_dask, **dask_data()}
            context = getattr(self._notebook, "context", None)
            setting = {
                "identity": identity,
                "context": context and pickle.dumps(context),
                "changes": self._environment.own_changes(),
                "modules": _submodules(values["namespace"]),
                "generators": generators.states(),
            }
            payload = self._pack(values)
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
        return True

    def _pack(self, values: dict[str, dict[Any, Any]]) -> Payload:
        def pack(value: object) -> Payload:
            return Packer(self._store.namespace, keeps_nan=True).pack(value)

        try:
            return pack(values)
        except Exception:
            problems: dict[str, Exception] = {}
        for kind, table in values.items():
            for key, value in list(table.items()):
                try:
                    pack(value)
                except Exception as error:
                    del table[key]
                    problems[_name(kind, key)] = error
        for name, problem in problems.items():
            _complain(f"{name} cannot go into the next job", problem, "Make it again there.")
        return pack(values)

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
            generators.set_states(setting["generators"])
        except Exception as error:
            _complain("The variables of the last job cannot be loaded, and are lost", error)
            return None
        arrived_for_dask.update(values.pop("dask"))
        self._store.take(values)
        self._store.namespace["spmd"] = spmd
        self._environment.note_imports()
        return str(setting["identity"])


def _name(kind: str, key: Any) -> str:
    name = key[1] if kind == "slots" else key
    is_named = kind != "dask" and name.isidentifier()
    return f"`{name}`" if is_named else "A value of Dask's" if kind == "dask" else "A result"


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
