#!/usr/bin/env python
from gpustats.cli import main

if __name__ == "__main__":
    main()
