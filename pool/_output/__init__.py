"""Showing workers' output and the pool's notices, in a notebook or on a console."""

from pool._output.notices import LiveLine, say
from pool._output.presenters import BetweenBlocks, Output, new_output

__all__ = ["BetweenBlocks", "LiveLine", "Output", "new_output", "say"]
