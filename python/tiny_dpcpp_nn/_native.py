"""The compiled extension has this name, and Python prefers it to this file."""

raise ImportError("it has not been built for this version of Python")
