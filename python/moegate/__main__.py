"""`python -m moegate serve`. The other commands belong to the `moegate` program."""

import sys

from moegate.server.command import main

sys.exit(main(sys.argv[1:]))
