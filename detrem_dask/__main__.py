import sys

from detrem_dask.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
