import sys

from meshwatch.moved import MovedNames

__version__ = "0.1.0"

sys.meta_path.insert(0, MovedNames())
