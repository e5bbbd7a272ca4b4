"""Stores a batch of results, so that one document that MongoDB refuses spoils no other."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from listener.errors import single_out
from listener.keys import Key
from listener.model import Dropped, Failed, Restored, Result, Sent

if TYPE_CHECKING:
    from listener.engine.lease import Lease
    from listener.events import Events
    from listener.store.ledger import Ledger

R = TypeVar("R", bound=Result)


async def settle(
    results: Sequence[Result], ledger: "Ledger", lease: "Lease", events: "Events"
) -> list[Result]:
    """Returns the results that must be stored later. After an error, all must.

    Receipts go first: from then on a crash repeats no mail. The retry document goes last, so an
    order is never both unflagged and out of sight.
    """
    later: dict[Key, Result] = {}

    async def write(items: Sequence[R], call: Callable[[Sequence[R]], Awaitable[object]]) -> None:
        for result, refusal in await single_out(items, call):
            events.trouble("settle", refusal)
            later[result.order.key] = result

    await write([result for result in results if isinstance(result, Sent)], ledger.write_receipts)
    mailed = [r for r in results if isinstance(r, Sent | Restored) and r.order.key not in later]
    failures = {result.order.key: result for result in results if isinstance(result, Failed)}
    for result, refusal in await single_out(mailed, ledger.flag):
        failure = Failed(result.order, f"Sent, but not flagged. {refusal}", dead=True)
        failures[result.order.key] = failure
        events.failed(failure)

    finished: list[Result] = [r for r in mailed if r.order.retry and r.order.key not in failures]
    await write(finished + [r for r in results if isinstance(r, Dropped)], ledger.drop_retries)
    # Once the lease is lost, the new holder tries these orders itself.
    if lease.is_valid():
        await write(list(failures.values()), ledger.record_failures)
    elif lease.mine:
        later |= failures
    return list(later.values())
