"""Made-up orders for the demo. Their addresses are at example.com, which takes no mail."""

import datetime
import random
from decimal import Decimal
from typing import Any

from bson import Decimal128

PRODUCTS = {"Tea towel": "9.50", "Enamel mug": "14.00", "Notebook": "6.25", "Desk lamp": "48.90"}


def unpaid_order(number: int) -> dict[str, Any]:
    names = random.sample(list(PRODUCTS), random.randint(1, 3))
    quantities = {name: random.randint(1, 3) for name in names}
    return {
        "_id": f"order_{number}",
        "email": f"customer{number}@example.com",
        "name": f"Customer {number}",
        "items": [
            {"name": name, "quantity": quantity, "price": Decimal128(PRODUCTS[name])}
            for name, quantity in quantities.items()
        ],
        "total": Decimal128(
            sum((Decimal(PRODUCTS[k]) * n for k, n in quantities.items()), Decimal())
        ),
        "currency": "EUR",
        "paymentStatus": "pending",
        "createdAt": datetime.datetime.now(datetime.UTC),
    }
