"""Real libraries, modules and programs, each with something that a host can lack."""

import subprocess
import sysconfig

_MODULE = """\
#include <Python.h>
int {call}(void);
static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}(void) {{ {call}(); return PyModule_Create(&definition); }}
"""


def gcc(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-fPIC", "-o", output, "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed"]
    subprocess.run([*command, *flags], input=source, text=True, check=True, timeout=100)
    return output


def library(path, function, *flags):
    source = f"int {function}(void) {{ return 0; }}"
    return gcc(source, path, "-shared", f"-Wl,-soname,{path.name}", *flags)


def versioned_library(path, function, version):
    """To link against, as a newer system's library would be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    script = path.with_suffix(".map")
    script.write_text(f"{version} {{ global: {function}; }};")
    return library(path, function, "-nostdlib", f"-Wl,--version-script={script}")


def module(folder, name, call, *libraries):
    flags = ["-shared", "-nostdlib", "-I", sysconfig.get_path("include"), *libraries]
    return gcc(_MODULE.format(name=name, call=call), folder / f"{name}.so", *flags)


def program(path, call, *flags):
    return gcc(f"int {call}(void); int main(void) {{ return {call}(); }}", path, *flags)


def script(path, text):
    path.write_bytes(text.encode())
    path.chmod(0o755)
    return path


def causes(report):
    """By each group's ranks, what was found."""
    groups = report.to_dict()["groups"]
    return {tuple(g["ranks"]): [found["cause"] for found in g["findings"]] for g in groups}


def only_finding(report):
    [group] = report.to_dict()["groups"]
    [found] = group["findings"]
    return found
