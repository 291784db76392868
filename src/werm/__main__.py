"""`python -m werm` is the `werm` command."""

import sys

from werm.cli import main

sys.exit(main())
