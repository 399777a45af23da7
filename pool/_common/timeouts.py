"""How long the pool's processes wait for each other. Tests shorten the silence."""

import os

TICK_SECONDS = 0.25
# After this long without a word, the head or a node counts as gone.
SILENCE_SECONDS = int(os.environ.get("_POOL_SILENCE_SECONDS", 15))
# Counted in ticks of the listener's own loop, so that its own pauses accuse nobody.
SILENT_TICKS = int(SILENCE_SECONDS / TICK_SECONDS)
