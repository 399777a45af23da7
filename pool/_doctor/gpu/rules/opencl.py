"""OpenCL drivers that programs will not find. CUDA does not depend on them."""

from collections.abc import Iterator

from pool._doctor.gpu.advice import ask_admin
from pool._doctor.gpu.case import Case, GpuFinding, finding
from pool._doctor.gpu.collect.survey import SYSTEM_FOLDER


def vendors(case: Case) -> Iterator[GpuFinding]:
    opencl = case.survey.opencl
    if not opencl.wanted:
        return
    for vendor in opencl.vendors:
        if vendor.load_error:
            yield finding(
                "opencl-icd-unloadable",
                f"the OpenCL driver {vendor.library} does not load, so its devices are missing",
                f"{vendor.source} names it",
                vendor.load_error,
                fix=f"install {vendor.library} or mount it in the container, "
                f"or remove {vendor.source}",
                confirmed=True,
            )

    libraries = " ".join(vendor.library for vendor in opencl.vendors).lower()
    if case.usable and "nvidia" not in libraries and "nvopencl" not in libraries:
        if "OCL_ICD_VENDORS" in case.env:
            fix = f"run `unset OCL_ICD_VENDORS`, so that OpenCL reads {SYSTEM_FOLDER}"
        elif opencl.place.endswith(SYSTEM_FOLDER) and opencl.place != SYSTEM_FOLDER:
            fix = "run `conda install ocl-icd-system`, which links in the system's drivers"
        else:
            request = "reinstall the NVIDIA driver with its OpenCL component"
            fix = ask_admin(case, case.usable, "OpenCL has no NVIDIA driver registered", request)
        yield finding(
            "opencl-icd-not-found",
            "OpenCL programs will not find the NVIDIA GPUs",
            f"no entry in {opencl.place} names NVIDIA's OpenCL library",
            fix=fix,
            confirmed=True,
        )
