import asyncio
import inspect
import time


async def until(condition, seconds=60):
    """Returns the condition's first true value. The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
