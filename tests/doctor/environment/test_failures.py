"""What only real Windows does, from facts. Its messages here are in other languages."""

import pytest

from pool._doctor.environment.facts import Need, Target, Trial, Unmet
from pool._doctor.environment.rules import diagnose

PROGRAM = Target("program", "solver.exe")
RUNTIME = Unmet(
    libraries=(Need("MSVCR80.dll", r"C:\solver.exe"),),
    assemblies=(Need("Microsoft.VC80.CRT 8.0.50727.762 amd64", r"C:\solver.exe"),),
)


@pytest.mark.parametrize(
    "how",
    [
        {"outcome": "raised", "winerror": 14001, "message": "サイド バイ サイド構成が正しくない"},
        {"outcome": "crashed", "status": 0xC0150002},
        {"outcome": "exited", "status": 14001},
    ],
)
def test_error_14001_is_matched_by_number(how):
    [found] = diagnose(PROGRAM, Trial(windows=True, unmet=RUNTIME, **how), None)
    assert found.cause == "side-by-side"
    assert "Microsoft.VC80.CRT" in found.summary
    assert "Visual C++ 2005 Redistributable" in found.fix.words
    [unnamed] = diagnose(PROGRAM, Trial(windows=True, **how), None)
    assert (unnamed.cause, "sxstrace" in unnamed.fix.words) == ("side-by-side", True)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"outcome": "raised", "winerror": 5, "message": "side-by-side 14001"}, "raises"),
        ({"outcome": "exited", "status": 126}, "exits"),
        ({"outcome": "crashed", "status": 0xC0000135}, "missing-dll"),
        ({"outcome": "crashed", "status": 0xC0000139}, "missing-symbol"),
        ({"outcome": "raised", "winerror": 193}, "wrong-format"),
        ({"outcome": "crashed", "status": 0xC000001D}, "cpu-too-old"),
    ],
)
def test_other_numbers(how, cause):
    assert [found.cause for found in diagnose(PROGRAM, Trial(windows=True, **how), None)] == [cause]


@pytest.mark.parametrize(
    ("dll", "words"),
    [("VCRUNTIME140_1.dll", "2015 or later"), ("MSVCP120.dll", "2013"), ("ucrtbased.dll", "debug")],
)
def test_a_newer_runtime_is_a_missing_dll(dll, words):
    trial = Trial("crashed", windows=True, status=0xC0000135, unmet=Unmet(libraries=(Need(dll),)))
    [found] = diagnose(PROGRAM, trial, None)
    assert (found.cause, words in found.fix.words) == ("missing-dll", True)
