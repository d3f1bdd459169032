"""The ``panewise`` command."""

import signal
import sys

from . import _panewise


def main() -> None:
    """Run the command with the process's arguments, and exit with its status."""
    # Python's own handler would wait for the native code to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_panewise.main(["panewise", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
