"""Showing workers' output and the pool's notices, in a notebook or on a console.

This runs in the client.
"""

from pool._client.output.notices import LiveLine, in_notebook, say
from pool._client.output.presenters import BetweenBlocks, ConsoleOutput, new_output
from pool._common.ipython_internals import running_shell

__all__ = [
    "BetweenBlocks",
    "ConsoleOutput",
    "LiveLine",
    "in_notebook",
    "new_output",
    "running_shell",
    "say",
]
