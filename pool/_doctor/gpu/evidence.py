"""Observations that several rules cite, each as one line. None means nothing to say."""

from collections.abc import Iterable

from pool._common.ranks import plural
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, name_cards
from pool._doctor.gpu.facts import MPS_ERRORS, Cuda, ExperimentName

_CUDA_CODES = {
    2: "out of memory",
    3: "not initialised",
    34: "stub library",
    46: "device unavailable",
    100: "no device",
    101: "invalid device",
    102: "not licensed",
    304: "a system call failed",
    802: "system not ready",
    803: "driver mismatch",
    804: "forward compatibility unsupported",
    **dict.fromkeys(MPS_ERRORS, "MPS failure"),
    999: "unknown error",
}
_NVML_CODES = {
    4: "no permission",
    8: "power cables",
    9: "driver not loaded",
    11: "interrupt problem",
    12: "library not found",
    15: "GPU lost",
    16: "reset required",
    17: "blocked by the system",
    18: "driver mismatch",
    28: "no GPUs",
    999: "unknown error",
}


def cuda_release(version: int) -> str:
    """Write a version such as 12040 as `12.4`."""
    return f"{version // 1000}.{version % 1000 // 10}"


def cuda_error(code: int) -> str:
    return f"error {code}" + (f" ({_CUDA_CODES[code]})" if code in _CUDA_CODES else "")


def nvml_error(code: int) -> str:
    return f"error {code}" + (f" ({_NVML_CODES[code]})" if code in _NVML_CODES else "")


def cuda_says(cuda: Cuda) -> str:
    if cuda.trouble:
        return f"CUDA {cuda.trouble}"
    if cuda.load_error:
        return f"CUDA's driver library does not load: {cuda.load_error}"
    if cuda.code:
        return f"{cuda.call or 'CUDA'} gives {cuda_error(cuda.code)}"
    return f"CUDA lists {plural(len(cuda.devices), 'device')}"


def nvml_says(case: Case) -> str:
    nvml = case.survey.nvml
    if nvml.trouble:
        return f"NVML {nvml.trouble}"
    if nvml.code:
        return f"NVML gives {nvml_error(nvml.code)}"
    return f"NVML lists {plural(len(nvml.devices), 'GPU')}"


def handles_say(cards: Iterable[Card]) -> str | None:
    failed = [(c.nvml.index, c.nvml.code) for c in cards if c.nvml and c.nvml.code]
    return "; ".join(f"NVML's GPU {index} gives {nvml_error(code)}" for index, code in failed)


def files_say(cards: Iterable[Card]) -> str | None:
    paths: dict[str, list[str]] = {}
    for card in cards:
        if card.file and card.file.error:
            paths.setdefault(card.file.error, []).append(card.file.path)
    return "; ".join(f"opening {', '.join(names)} gives {why}" for why, names in paths.items())


def library_is(cuda: Cuda) -> str | None:
    return cuda.library and f"the driver library in use is {cuda.library}"


def proof(case: Case, name: ExperimentName, change: str, cards: Iterable[Card]) -> str | None:
    """The experiment's outcome, if it brought all these GPUs back."""
    restored = case.restored_by(name)
    if restored and all(card in restored for card in cards if card.number >= 0):
        return f"{change}, CUDA lists {name_cards(restored)}"
    return None
