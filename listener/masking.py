"""Makes text safe to show: no secrets, and no control characters."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from yarl import URL

MASK = "***"
_SHORTEST = 4  # hiding "1" or "eu" wherever it stands would garble the text and protect nothing
PUBLIC_HEADERS = {"accept", "content-type", "user-agent"}


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            if len(secret) >= _SHORTEST
            for form in (secret, quote(secret), quote_plus(secret), json.dumps(secret)[1:-1])
        }
        longest_first = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text)


def request_secrets(url: str, headers: dict[str, str]) -> list[str]:
    """What may be a credential in a request, in the forms that a reply could quote."""
    address = URL(url)
    secrets = list(address.query.values())
    if address.user or address.password:
        login = f"{address.user or ''}:{address.password or ''}"
        secrets += [
            address.password or address.user or "",
            base64.b64encode(login.encode()).decode(),
        ]
    for name, value in headers.items():
        if name.lower() not in PUBLIC_HEADERS:
            secrets.append(value.strip().rpartition(" ")[2])  # "Bearer KEY" has the key last
    return secrets


def printable(text: str) -> str:
    """Spells out the characters with which an order's text could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
