import pytest

from tests.support import Kernel, until


class Notebook(Kernel):
    """A kernel with someone at its keyboard."""

    def prompt(self):
        return self.client.get_stdin_msg(timeout=60)["content"]["prompt"]

    def type(self, *lines):
        """Answer a prompt with each line, and return the prompts."""
        prompts = []
        for line in lines:
            prompts.append(self.prompt().strip())
            self.client.input(line)
        return prompts

    def debug(self, source, *lines):
        """The text that a cell shows when those lines are typed, and its prompts."""
        self.start(source)
        prompts = self.type(*lines)
        reply = self.read()
        assert reply.error is None, reply.traceback
        return reply.text, prompts

    def await_value(self, expression):
        until(lambda: self.value(expression), expression)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("debug")) as kernel:
        kernel.run("%load_ext pool\n%reload_ext pool\n%pool open local 2\np = pool.current()")
        kernel.run("import logging, os, time, weakref\nimport numpy as np")
        yield kernel


@pytest.fixture
def notebook(shared):
    """Two workers, which the test must leave able to work."""
    yield shared
    assert shared.run("%%spmd\nspmd.plus(1)").stream("stdout") == "[0-1] 2\n"
