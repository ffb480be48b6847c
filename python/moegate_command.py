"""The `moegate` command of the full package.

It is outside the package, whose import would take longer than most commands do.
"""

import os
import signal
import sys


def main() -> int:
    if sys.argv[1:2] == ["serve"]:
        from moegate.server import command

        return command.main(sys.argv[1:])
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "moegate/native/bundle/bin/moegate")
    os.execv(program, [program, *sys.argv[1:]])
