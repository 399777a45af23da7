"""The probes' use of CuPy's private parts. They cannot import `pool._gpu.cupy_internals`."""

from typing import Any

# CuPy 14.3 split the first of these into three.
_HELPERS = ("assemble_cupy_compiler_options", "add_runtime_include_dirs", "add_cupy_include_dirs")


def compiler_options(cupy: Any) -> tuple[str, ...]:
    """What CuPy would tell NVRTC, with the folders of its own headers and the toolkit's."""
    options: tuple[str, ...] = ("--device-as-default-execution-space",)
    for name in _HELPERS:
        if helper := getattr(cupy._core.core, name, None):
            options = helper(options)
    return options
