"""Child processes that listen on a port of this machine."""

import asyncio
import socket
from asyncio.subprocess import DEVNULL, Process
from contextlib import suppress
from typing import Any

HOST = "127.0.0.1"


def free_port(preferred: int = 0) -> int:
    if preferred and not _answers(preferred):
        with suppress(OSError), socket.create_server((HOST, preferred)):
            return preferred
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


async def spawn(*command: str, **options: Any) -> Process:
    """In a session of its own, so that Ctrl-C reaches only us, and we stop things in order."""
    return await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL, start_new_session=True, **options
    )


async def listening(process: Process, port: int) -> bool:
    """Waits until the port answers. False if the process ended first."""
    while process.returncode is None:
        if _answers(port):
            return True
        await asyncio.sleep(0.05)
    return False


async def stop(process: Process, patience: float = 30) -> None:
    with suppress(ProcessLookupError):
        try:
            process.terminate()
            await asyncio.wait_for(process.wait(), patience)
        except (TimeoutError, asyncio.CancelledError):
            process.kill()
    await process.wait()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
