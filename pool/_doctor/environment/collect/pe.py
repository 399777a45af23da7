"""What a Windows program or DLL lacks. Windows never says, so its imports and manifest are read."""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from pool._doctor.environment.facts import Need, Unmet

_MANIFEST_RESOURCE = 24
_MOST_FILES = 500
# The loader redirects API sets, and takes the old C runtimes from the side-by-side store.
_API_SET = re.compile(r"(api|ext)-ms-", re.IGNORECASE)


def unmet(file: str, folders: Iterable[str], loaded: Iterable[str] = ()) -> Unmet:
    """Find what a program or DLL lacks.

    `folders` are searched besides the file's own and Windows'.
    """
    windows = os.environ.get("SYSTEMROOT", r"C:\Windows")
    search = [os.path.dirname(file), *folders, os.path.join(windows, "System32"), windows]
    seen = {os.path.basename(path).lower() for path in (file, *loaded)}
    files, missing, assemblies, code = [file], [], [], None
    for current in files:
        imports, manifest, resource = _read(current)
        if manifest and (refusal := _refusal(current, resource)):
            code = refusal
            assemblies += [Need(name, current) for name in _assemblies(manifest)]
        is_served = bool(_assemblies(manifest)) and code is None
        for name in imports:
            if name.lower() in seen or _API_SET.match(name):
                continue
            seen.add(name.lower())
            found = next(filter(os.path.isfile, (os.path.join(f, name) for f in search)), None)
            if found is None:
                if not (is_served and re.match(r"(msvc.|mfc|vcomp|atl)\d*", name.lower())):
                    missing.append(Need(name, current))
            elif len(files) < _MOST_FILES and not Path(found).is_relative_to(windows):
                files.append(found)
    return Unmet(libraries=tuple(missing), assemblies=tuple(assemblies), code=code)


def _read(file: str) -> tuple[list[str], bytes, int | None]:
    """The DLLs that it imports, its manifest, and that resource's id unless it is a file apart."""
    import pefile

    try:
        image = pefile.PE(file, fast_load=True)
    except (OSError, pefile.PEFormatError):
        return [], b"", None
    with contextlib.closing(image):
        wanted = ("IMAGE_DIRECTORY_ENTRY_IMPORT", "IMAGE_DIRECTORY_ENTRY_RESOURCE")
        image.parse_data_directories([pefile.DIRECTORY_ENTRY[name] for name in wanted])
        entries = getattr(image, "DIRECTORY_ENTRY_IMPORT", ())
        imports = [entry.dll.decode(errors="replace") for entry in entries]
        resources = getattr(image, "DIRECTORY_ENTRY_RESOURCE", None)
        for kind in resources.entries if resources else ():
            if kind.id == _MANIFEST_RESOURCE:
                first = kind.directory.entries[0]
                where = first.directory.entries[0].data.struct
                return imports, image.get_data(where.OffsetToData, where.Size), first.id
    with contextlib.suppress(OSError):
        return imports, Path(f"{file}.manifest").read_bytes(), None
    return imports, b"", None


def _assemblies(manifest: bytes) -> list[str]:
    """List a manifest's assemblies, like `Microsoft.VC90.CRT 9.0.21022.8 amd64`.

    Windows' own are always there.
    """
    try:
        root = ElementTree.fromstring(manifest.rstrip(b"\0"))
    except ElementTree.ParseError:
        return []
    return [
        " ".join(filter(None, map(identity.get, ("name", "version", "processorArchitecture"))))
        for identity in root.iterfind(".//{*}dependentAssembly/{*}assemblyIdentity")
        if not identity.get("name", "").startswith("Microsoft.Windows.")
    ]


class _ActivationContext(ctypes.Structure):
    """Windows' ACTCTXW."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("source", ctypes.c_wchar_p),
        ("architecture", ctypes.c_uint16),
        ("language", ctypes.c_uint16),
        ("folder", ctypes.c_wchar_p),
        ("resource", ctypes.c_void_p),
        ("application", ctypes.c_wchar_p),
        ("module", ctypes.c_void_p),
    )


def _refusal(file: str, resource: int | None) -> int | None:
    """Windows' error number if it cannot meet the file's manifest. None of the file's code runs."""
    if sys.platform != "win32":
        return None
    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateActCtxW.restype = ctypes.c_ssize_t
    resource_name_is_valid = 0x8
    request = _ActivationContext(
        size=ctypes.sizeof(_ActivationContext),
        flags=0 if resource is None else resource_name_is_valid,
        source=f"{file}.manifest" if resource is None else file,
        resource=resource,
    )
    handle = kernel.CreateActCtxW(ctypes.byref(request))
    if handle == -1:
        return ctypes.get_last_error()
    kernel.ReleaseActCtx(ctypes.c_void_p(handle))
    return None
