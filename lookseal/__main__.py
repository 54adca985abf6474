"""The `lookseal` command starts here, and so does `python -m lookseal`."""

import json
import sys

from lookseal._loading import refuse_shadowed_packages


def main() -> None:
    """Run the command line, unless a file of the user's hides one of our packages."""
    try:
        refuse_shadowed_packages()
    except ImportError as error:
        if "--json" in sys.argv:
            print(json.dumps({"error": {"code": "shadowed", "message": str(error)}}))
        else:
            print(error, file=sys.stderr)
        sys.exit(2)
    from registry import cli

    cli.main()


if __name__ == "__main__":
    main()
