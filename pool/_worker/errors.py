"""An error on a worker, as facts that the notebook can show and raise again."""

import contextlib
import traceback

from pool._common.frames import Frame
from pool._gpu import visible_gpus
from pool._protocol.work import Failure
from pool._serialization.pickling import pack
from pool._spmd.current import process
from pool._transport.mailbox import Payload
from pool._worker import gpu

_LONGEST_MESSAGE = 4000


def describe_error(error: BaseException, work: str, doing: str, notebook_token: str) -> Failure:
    """The `Failure` to send for `error`. `work` is "block" or "task"."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(Frame(error.filename, error.lineno or 0, "<module>", error.text or ""))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if (advice := gpu.check()) and advice not in _message(error, work):
        error.add_note(advice)
    pickled, portable = None, error
    if str(type(error).__module__).startswith("cupy"):  # the notebook may have no CuPy
        kind = MemoryError if isinstance(error, MemoryError) else RuntimeError
        portable = kind(_message(error, work))
    with contextlib.suppress(Exception):
        pickled = list(map(bytearray, _pack_error(portable, notebook_token)))
    return Failure(
        doing=doing,
        type=type(error).__name__,
        message=_message(error, work),
        frames=frames,
        cause="" if cause is None else f"{type(cause).__name__}: {_message(cause, work)}",
        pickled=pickled,
    )


def _pack_error(error: BaseException, notebook_token: str) -> Payload:
    """Pickle an error. Text stands in for each part of it that cannot be pickled."""

    def portable(part: object) -> object:
        try:
            pack(part, None, notebook_token)
        except Exception:
            return repr(part)
        return part

    with contextlib.suppress(Exception):
        return pack(error, None, notebook_token)
    error.args = tuple(map(portable, error.args))
    vars(error).update({name: portable(part) for name, part in vars(error).items()})
    return pack(error, None, notebook_token)


def _message(error: BaseException, work: str) -> str:
    if isinstance(error, SystemExit):
        return f"the code called exit({error.code!r}), which ends this {work} but not the worker"
    try:
        text = "\n".join([str(error), *vars(error).get("__notes__", ())])
    except Exception:
        return "(its message could not be made)"
    if type(error).__name__ == "OutOfMemoryError" and visible_gpus():  # CuPy's or PyTorch's
        text += f" (on {gpu.describe_full_device(error)}, of {process.host})"
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]} ..."
