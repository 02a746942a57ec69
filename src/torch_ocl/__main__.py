import sys

from torch_ocl.cli import main

if __name__ == "__main__":
    sys.exit(main())
