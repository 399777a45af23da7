"""What pool/_common/ipython_internals.py assumes of IPython and ipykernel, in a real kernel."""

from pathlib import Path


def test_in_a_kernel(kernel, tmp_path):
    (tmp_path / "edited.py").write_text("def f(): return 1")
    kernel.run("from pool._common.ipython_internals import *; shell = get_ipython()")
    kernel.run("assert is_shells_own(shell, 'exit', exit) and not is_shells_own(shell, 'exit', 1)")
    kernel.run("shell.events.register('post_execute', mine := lambda: None)")
    kernel.run("assert mine in event_callbacks(shell, 'post_execute')")
    kernel.run("import edited; from edited import f")
    (tmp_path / "edited.py").write_text("def f(): return 'new'")
    kernel.run("reload_in_place(edited); assert f() == 'new'")
    name = Path(kernel.manager.connection_file).stem.removeprefix("kernel-")
    kernel.run(f"assert own_kernel_id() == {name!r}")
