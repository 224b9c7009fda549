"""`python -m tiny_dpcpp_nn`, which is also the form that torchrun takes."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
