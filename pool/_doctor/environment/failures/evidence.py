"""What a trial said, and the error numbers that Windows gave it."""

from collections.abc import Sequence

from pool._doctor.environment.facts import Trial

# Windows' errors are matched by number, because their text is localised. Each has two: the one
# that a call returns, and the one that a program exits with.
SIDE_BY_SIDE = (14001, 0xC0150002)
MISSING_DLL = (126, 0xC0000135)
MISSING_ENTRY = (127, 0xC0000139)
BAD_IMAGE = (193, 216, 0xC000007B)


def has_code(trial: Trial, codes: Sequence[int]) -> bool:
    # A program's own small exit codes are not Windows' error numbers.
    status = trial.status if (trial.status or 0) > 255 else None
    return trial.windows and any(c in codes for c in (trial.winerror, status, trial.unmet.code))


def said(trial: Trial) -> list[str]:
    if trial.outcome == "raised":
        first = trial.message.partition("\n")[0]
        number = f" (Windows error {trial.winerror})" if trial.winerror else ""
        return [f"{trial.error}: {first}{number}", trial.place and f"at {trial.place}"]
    lines = [line.strip() for line in trial.output.splitlines() if line.strip()]
    printed = [f"it printed: {line[:300]}" for line in lines[-3:]]
    return [*printed, trial.place and f"at {trial.place}"]
