"""Sizes past which a config is refused, before anything is allocated."""

MAX_COLUMNS = 2**16  # inputs, features and outputs
MAX_WIDTH = 2**14
MAX_HIDDEN_LAYERS = 1024
MAX_PARAMS = 2**34

MAX_GRID_INPUTS = 7
MAX_LOG2_HASHMAP_SIZE = 30
MAX_LEVEL_ENTRIES = 2**31
MAX_RESOLUTION = 2**31

MAX_NESTING = 16
MAX_NESTED_ENCODINGS = 256
