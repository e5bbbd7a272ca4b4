"""All that is stored for one trigger, in one object."""

from listener.config import Trigger
from listener.store.fixes import Fixes
from listener.store.hints import Hints
from listener.store.holds import Holds
from listener.store.indexes import Indexes
from listener.store.layout import Layout
from listener.store.leases import Leases
from listener.store.ledger import Ledger
from listener.store.mongo import Mongo
from listener.store.reports import Reports


class TriggerStore:
    def __init__(self, mongo: Mongo, trigger: Trigger) -> None:
        self.trigger = trigger
        self.layout = Layout(mongo, trigger)
        self.ledger = Ledger(self.layout)
        self.hints = Hints(self.layout)
        self.holds = Holds(self.layout, self.hints, self.ledger)
        self.indexes = Indexes(self.layout)
        self.leases = Leases(mongo, trigger.name)
        self.reports = Reports(self.layout, self.hints)
        self.fixes = Fixes(self.layout, self.ledger)
