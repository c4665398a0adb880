"""Read by each Python that a test starts. Most live for under a second, and would spend a fifth of
it collecting garbage."""

import atexit
import gc
import sys

gc.set_threshold(20_000)
# Others keep their last collection, since what it finds unclosed is noise that a test must see.
if any(word.startswith("meshwatch.lab.impostors.") for word in sys.orig_argv):
    atexit.register(gc.freeze)
