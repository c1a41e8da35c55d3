"""The `cellqtl` command."""

import errno
import os
import sys
from collections.abc import Sequence

from cellqtl.cli import display
from cellqtl.cli.arguments import build_parser
from cellqtl.cli.process import prepare_process
from cellqtl.errors import InputError
from cellqtl.registry import COMMANDS, Command


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = build_parser(*arguments[:1])
    options = vars(parser.parse_args(arguments))
    command = options.pop("command")
    if command is None:
        parser.exit(2, parser.format_help())
    prepare_process()
    try:
        _run(COMMANDS[command], options)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {_explain(error, options.get('out'))}")
    except MemoryError:
        sys.exit("Error: Out of memory. With more, or with fewer --threads, the same command resumes the run.")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes the run.", file=sys.stderr)
        sys.exit(130)


def _run(command: Command, options: dict[str, object]) -> None:
    with display.showing_progress() as progress:
        outcome = command.function(**options, progress=progress)
    for line in command.summary(outcome):
        print(line)


def _explain(error: OSError, out: str | None) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        place = error.filename or f"{out or 'the output folder'} or the temporary folder ($TMPDIR)"
        return f"Cannot write to {place}: {os.strerror(error.errno)}. Make room; the same command then resumes the run."
    if error.filename and error.errno:
        return f"Cannot use {error.filename}: {os.strerror(error.errno)}. Check the path and its permissions."
    return str(error)
