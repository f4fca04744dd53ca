"""A worker's main loop: build the service, then answer calls until the parent goes."""

import gc
import os
import pkgutil
import resource
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from crossgemm.errors import DeviceLost, InputError, Uncapturable
from crossgemm.suite.reasons import describe_error, failure_from
from crossgemm.suite.settings import Failure


def serve(connection: Connection) -> None:
    service = None

    def answer(work: Callable[..., Any], *arguments: Any) -> None:
        reply: tuple[str, Any]
        try:
            reply = "result", work(*arguments)
        except InputError as error:
            reply = "bad input", str(error)
        except Uncapturable as error:
            reply = "uncapturable", describe_error(error.__cause__ or error)
        except DeviceLost as error:
            print(error.__cause__ or error, file=sys.stderr)
            reply = "lost", Failure("failed", str(error))
        except Exception as error:
            reply = "lost", failure_from(error)._replace(status="failed")
        connection.send(reply)

    def start(name: str, arguments: tuple[Any, ...]) -> None:
        nonlocal service
        service = pkgutil.resolve_name(name)(
            lambda suspect: connection.send(("step", suspect)), *arguments
        )

    # Collections take a fifth of the time that importing torch does, and find next to nothing.
    gc.disable()
    answer(start, *connection.recv())
    gc.freeze()
    gc.enable()
    while True:
        answer(connection.recv(), service)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a GPU process dumps gigabytes
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")  # at every compilation
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)  # a child that kept it open would hide our death
    serve(Connection(descriptor))
