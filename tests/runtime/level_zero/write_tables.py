"""Prints C source: the tables that Level Zero's loader asks a driver for, filled with weak stubs.

The argument is the folder of Level Zero's headers.
"""

import re
import sys
from pathlib import Path

TABLE = re.compile(r"typedef struct _ze\w+_dditable_t\s*\{([^}]*)\}[^{]*?(ze\w?Get\w+AddrTable)\(")

for header in sorted(Path(sys.argv[1]).glob("ze*_ddi.h")):
    for members, getter in TABLE.findall(header.read_text()):
        names = ["".join(parts) for parts in re.findall(r"(ze\w?)_pfn(\w+)_t ", members)]
        for name in names:
            print(f"__attribute__((weak)) int {name}() {{ return 0; }}")
        entries = "".join(f"table[{i}] = {name}; " for i, name in enumerate(names))
        print(f"int {getter}(int version, void** table) {{ {entries}return 0; }}")
