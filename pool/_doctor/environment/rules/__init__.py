"""From facts to findings, by pure functions that run in the client.

A rule that compares a worker with the notebook goes in `differences`, and is listed in its
`compare`. One about a trial goes in `loading` or `endings`, which `diagnose` calls.
"""

from collections.abc import Iterator

from pool._doctor.environment.collect.packages import release
from pool._doctor.environment.facts import Target, Trial
from pool._doctor.environment.rules import endings, loading
from pool._doctor.environment.rules.common import REOPEN, note
from pool._doctor.finding import Finding


def diagnose(target: Target, trial: Trial, notebook: Trial | None) -> list[Finding]:
    """Explain how a trial went. `notebook` is the same trial in the notebook, for comparison."""
    if trial.outcome == "works":
        return list(_other_version(target, trial, notebook))
    specific = [
        *loading.side_by_side(trial),
        *loading.libraries(target, trial, notebook),
        *loading.versions(trial),
        *loading.symbols(trial),
        *loading.interpreter(trial),
    ]
    # A target may complain of an optional library, and then hang or crash for another reason.
    went_on = trial.outcome == "hung" or (trial.outcome == "crashed" and not trial.windows)
    if specific and not went_on:
        return specific
    return [endings.explain(target, trial, notebook), *specific]


def _other_version(target: Target, trial: Trial, notebook: Trial | None) -> Iterator[Finding]:
    if not (notebook and trial.version and notebook.version):
        return
    if release(trial.version) != release(notebook.version):
        yield note(
            "version-differs",
            f"its version is {trial.version}, and the notebook's is {notebook.version}",
            f"it is {trial.file}",
            f"the notebook's is {notebook.file}",
            fix=f"install the same version of {target.name} on both, then {REOPEN}",
        )
