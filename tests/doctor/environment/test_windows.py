"""Real DLLs and programs with something missing, tried by Windows Python under Wine."""

import json
import subprocess

import pytest

from tests.wine import windows_path

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]

MANIFEST = """\
<assembly xmlns="urn:schemas-microsoft-com:asm.v1" manifestVersion="1.0">
<dependency><dependentAssembly><assemblyIdentity type="win32" name="Microsoft.VC90.DebugCRT"
 version="9.0.21022.8" processorArchitecture="amd64" publicKeyToken="1fc8b3b9a1e18e3b"/>
</dependentAssembly></dependency></assembly>
"""
EXAMINE = """\
import json, os, sys, pool
os.chdir(sys.argv[1])
sys.path.insert(0, sys.argv[1])
os.environ["PATH"] += os.pathsep + os.path.abspath("on-path")
print(json.dumps({name: pool.doctor("env", name).to_dict()["groups"][0] for name in sys.argv[2:]}))
"""


def link(path, needs=None, manifest=None):
    """A DLL or program whose entry point succeeds, and that imports from the DLL `needs`."""

    def tool(name, *arguments):
        subprocess.run([f"x86_64-w64-mingw32-{name}", *arguments], cwd=path.parent, check=True)

    is_program, parts = path.suffix == ".exe", ["code.o"]
    export = f"in_{path.stem}"
    code = f".globl start, {export}\nstart: mov ${int(not is_program)}, %eax\nret\n{export}: "
    if needs:
        (path.parent / "needs.def").write_text(f"LIBRARY {needs}\nEXPORTS\nin_{needs[:-4]}\n")
        tool("dlltool", "-d", "needs.def", "-l", "needs.a")
        code += f"call in_{needs[:-4]}\n"
        parts.append("needs.a")
    if manifest:
        (path.parent / "manifest.xml").write_text(manifest)
        (path.parent / "manifest.rc").write_text(f'{1 if is_program else 2} 24 "manifest.xml"\n')
        tool("windres", "--preprocessor=cat", "manifest.rc", "manifest.o")
        parts.append("manifest.o")
    (path.parent / "code.s").write_text(f"{code}ret\n")
    tool("as", "code.s", "-o", "code.o")
    tool("ld", *parts, "-e", "start", *([] if is_program else ["--shared"]), "-o", path.name)


@pytest.fixture(scope="module")
def found(wine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    (folder / "on-path").mkdir()
    link(folder / "on-path" / "nearby.dll")
    link(folder / "middle.dll", "absent.dll")
    targets = {
        "fast.pyd": ["middle.dll"],
        "solver.exe": ["middle.dll"],
        "astray.pyd": ["nearby.dll"],
        "healthy.exe": ["nearby.dll"],
        "debug.exe": ["msvcr90d.dll", MANIFEST],
        "legacy.pyd": ["msvcr90d.dll", MANIFEST],
    }
    for name, parts in targets.items():
        link(folder / name, *parts)
    (folder / "examine.py").write_text(EXAMINE)
    names = [name.removesuffix(".pyd") for name in targets]
    printed = wine("winpy", windows_path(folder / "examine.py"), windows_path(folder), *names)
    return json.loads(printed)


@pytest.mark.parametrize("target", ["fast", "solver.exe"])
def test_a_dll_that_a_dll_needs_is_named(found, target):
    [finding] = found[target]["findings"]
    assert finding["summary"] == "the DLL absent.dll cannot be found"
    assert finding["evidence"][0].endswith("\\middle.dll")


def test_path_serves_a_program_and_not_a_module(found):
    assert found["healthy.exe"]["findings"] == []
    [finding] = found["astray"]["findings"]
    assert finding["summary"] == "the DLL nearby.dll cannot be found"
    assert "os.add_dll_directory(" in finding["fix"]


@pytest.mark.parametrize("target", ["legacy", "debug.exe"])
def test_the_runtime_behind_error_14001_is_named(found, target):
    [finding] = found[target]["findings"]
    assert found[target]["facts"]["unmet"]["code"] == 14001
    assert "14001: the host cannot provide Microsoft.VC90.DebugCRT 9.0" in finding["summary"]
    assert "debug build" in finding["fix"]
