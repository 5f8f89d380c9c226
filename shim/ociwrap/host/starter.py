"""A script that prepares its own process, and then becomes another program. programs.py runs it.

`preexec_fn` would do the same in a fork of the caller. That waits for ever for any lock that
another thread held at the fork, and the agent has threads.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import marshal
import os
import sys

# It exits with this, after a line with one of these two beginnings and the cause.
FAILED = 127
NOT_ENTERED, NOT_STARTED = "ociwrap-not-entered: ", "ociwrap-not-started: "


def main(request_fd: int) -> None:
    sys.path.append(__file__.rsplit("/", 3)[0])
    from ociwrap.linux import namespaces

    with open(request_fd, "rb") as request:
        parent, command, env, joined, view = marshal.load(request)
    namespaces.die_with_parent()
    if os.getppid() != parent:
        os._exit(FAILED)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # which Python ignores
        _signal.signal(number, _signal.SIG_DFL)
    stage = NOT_ENTERED
    try:
        for path in joined:
            namespaces.join(path)
        if view:
            namespaces.unshare_mounts()
            namespaces.bind(*view)
        stage = NOT_STARTED
        os.execvpe(command[0], command, env)
    except OSError as error:
        os.write(2, f"{stage}{error.strerror}\n".encode())
        os._exit(FAILED)


if __name__ == "__main__":
    main(int(sys.argv[1]))
