"""The helper process: `python -m headrace.api.diagram.helper TASK SECONDS`.

The task `layout` turns a spec into a layout, both in MessagePack, and `png` turns an SVG into a
PNG, from standard input to standard output. On failure the last line of standard error says why.
"""

import os
import signal
import sys

from msgspec import msgpack

from headrace.dag_dsl.spec import Spec

from .errors import DiagramError


def main(task: str, seconds: str) -> None:
    # A server that was killed can't enforce the time limit. This signal's default action can.
    signal.setitimer(signal.ITIMER_REAL, float(seconds))
    os.nice(5)  # Runs matter more than pictures of them.
    request = sys.stdin.buffer.read()
    if task == "layout":
        from .placing import lay_out

        answer = msgpack.encode(lay_out(msgpack.decode(request, type=Spec)))
    else:
        from .raster import to_png

        answer = to_png(request)
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except DiagramError as error:
        sys.exit(str(error))
