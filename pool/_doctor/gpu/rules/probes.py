"""Probes that broke, and GPUs for which no rule found a cause."""

from collections.abc import Iterator

from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, reopen_with_variable
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.evidence import cuda_says, files_say, handles_say, library_is, nvml_says
from pool._doctor.gpu.facts import ProbeAnswer
from pool._gpu.runner import TIMEOUT_VARIABLE


def _wait_longer(case: Case) -> Fix:
    how = Fix(f"set `{TIMEOUT_VARIABLE}=60`")
    if case.pool:
        how = reopen_with_variable(case, TIMEOUT_VARIABLE, "60")
    elif case.process.in_notebook:
        how = Fix("give it longer", (f"%env {TIMEOUT_VARIABLE}=60",))
    return "if it is only slow, " + how + ". Otherwise, "


def cuda_broke(case: Case) -> Iterator[GpuFinding]:
    cuda = case.facts.cuda
    if cuda.trouble and (cards := list(case.missing)):
        problem = f"the CUDA driver {cuda.trouble}"
        admin = ask_admin(case, cards, problem, "check the kernel log, and reinstall the driver")
        yield finding(
            "probe-crashed",
            problem,
            "that happened in a separate process, which only listed the GPUs",
            cuda.stderr and f"it printed: {cuda.stderr}",
            library_is(cuda),
            nvml_says(case),
            fix=_wait_longer(case) + admin if cuda.hung else admin,
            confirmed=True,
            cards=cards,
            lost_at=Layer.CUDA,
        )


def others_broke(case: Case) -> Iterator[GpuFinding]:
    survey = case.survey
    answers: dict[str, ProbeAnswer | None] = {
        "the kernel driver": survey.kernel,
        "Windows": survey.windows,
        "NVML": survey.nvml,
        "the CUDA driver": case.facts.cuda,
        "the CUDA driver, with no mask,": None if case.facts.cuda.trouble else survey.unmasked,
        "the CUDA driver, making a context,": survey.deep,
        **{f"the library {name}": answer for name, answer in survey.libraries.items()},
        "CuPy's compiler": survey.compiler,
        **{f"the OpenCL driver {vendor.library}": vendor for vendor in survey.opencl.vendors},
        **{f"Direct3D {version}": answer for version, answer in survey.direct3d.items()},
    }
    told = " ".join(text for found in case.findings for text in (found.summary, *found.evidence))
    junk: set[str] = set()
    for name, answer in answers.items():
        if not answer:
            continue
        is_cause = answer in (case.facts.cuda, survey.libraries.get("cupy"))
        if answer.trouble and not (is_cause and answer.trouble in told):
            repair = "repair or remove that software, if your programs use it"
            yield finding(
                "probe-crashed",
                f"{name} {answer.trouble}",
                "that happened in a separate process; the other probes' answers stand",
                answer.stderr and f"it printed: {answer.stderr}",
                fix=_wait_longer(case) + repair if answer.hung else repair,
                confirmed=True,
            )
        elif answer.junk and not answer.trouble and answer.junk not in junk:
            junk.add(answer.junk)
            yield finding(
                "probe-crashed",
                f"{name} printed unexpected text, but still answered",
                f"it printed: {answer.junk}",
                fix="nothing, unless that text names a problem",
                confirmed=True,
            )


def unexplained(case: Case) -> Iterator[GpuFinding]:
    if cards := list(case.missing):
        masked = all(card in case.unmasked for card in cards)
        cuda = case.facts.cuda if masked else case.survey.unmasked
        send = "and send that file to your administrator"
        fix = Fix(f"run `pool doctor --save gpus.json`, {send}")
        if case.pool or case.process.in_notebook:
            subject = "pool.current()" if case.pool else "pool"
            save = f'import pool; {subject}.doctor().save("gpus.json")'
            fix = Fix(f"save the facts as gpus.json, {send}", (save,))
        yield finding(
            "unexplained",
            "CUDA does not list it, and no known cause fits",
            cuda_says(cuda),
            nvml_says(case),
            handles_say(cards),
            files_say(cards),
            library_is(cuda),
            fix=fix,
            cards=cards,
            lost_at=Layer.MASK if masked else Layer.CUDA,
        )
