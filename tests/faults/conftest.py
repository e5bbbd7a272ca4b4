from contextlib import AsyncExitStack

import pytest

from tests.faults.drill import Drill


@pytest.fixture
async def drill(shop, mail, http, record_property):
    async with AsyncExitStack() as stack:
        yield Drill(shop, mail, http, stack, record_property)


def pytest_terminal_summary(terminalreporter):
    """The table of results, as docs/guarantees.md has it."""
    write = terminalreporter.write_line
    write("\n| Scenario | Paid | Lost | Wrongly sent | Repeats (bound) | Also |")
    write("|---|--:|--:|--:|--:|---|")
    for report in terminalreporter.stats.get("passed", []):
        for name, row in report.user_properties:
            if name == "row":
                write(row)
