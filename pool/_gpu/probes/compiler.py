"""Whether CuPy can compile a kernel for some kinds of GPU. That needs no GPU, and so no context.

CuPy's public ways to compile also load the kernel. So this calls its NVRTC with the options that
CuPy would use. If those name no headers, only the compiler is tried.
"""

import os
from collections.abc import Sequence
from typing import Any

from . import one_line, tell
from .cupy_internals import compiler_options

_HEADERS = "#include <cupy/carray.cuh>\n#include <cuda_fp16.h>\n"  # CuPy's own, and the toolkit's
_KERNEL = 'extern "C" __global__ void add_one(float *x) { x[0] += 1; }\n'


def probe(capabilities: Sequence[int]) -> None:
    tell(step="importing cupy")
    import cupy

    tell(step="loading NVRTC")
    try:
        nvrtc = cupy.cuda.nvrtc
        major, minor = nvrtc.getVersion()
        tell(version=major * 1000 + minor * 10)
        options = compiler_options(cupy)
    except (AttributeError, TypeError):
        raise  # this CuPy is arranged in another way, which is no sign that it is broken
    except Exception as error:
        text = one_line(f"{type(error).__name__}: {error}")
        tell(builds=[{"capability": capability, "error": text} for capability in capabilities])
        return
    folders = [option.removeprefix("-I") for option in options if option.startswith("-I")]
    headers = any(os.path.exists(f"{folder}/cupy/carray.cuh") for folder in folders)
    source = _HEADERS + _KERNEL if headers else _KERNEL
    tell(step="compiling a kernel")
    for capability in capabilities:
        failure = _compile(nvrtc, source, (*options, f"-arch=sm_{capability}"))
        tell(builds=[{"capability": capability, "error": failure}])
    if not headers:
        tell(trouble=f"could not be tried with the headers of CuPy {cupy.__version__}", step=None)


def _compile(nvrtc: Any, source: str, options: tuple[str, ...]) -> str | None:
    """The compiler's complaint, if it has one."""
    program = nvrtc.createProgram(source, "doctor.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError as error:
        return one_line(f"{error}: {nvrtc.getProgramLog(program)}")
    return None
