"""What the operations on users, tokens and sessions share."""

import re
import unicodedata
from dataclasses import dataclass

from headrace.client.wire.access import EVERYWHERE
from headrace.dag_dsl.errors import DefinitionError
from headrace.storage.access import AccessStore

from ..namespaces import Namespaces
from ..operations import audit
from .credentials import Credentials
from .passwords import Passwords

_NAME = re.compile(r"\w[\w.@+ -]{0,127}")


@dataclass(frozen=True)
class Parts:
    store: AccessStore
    credentials: Credentials
    passwords: Passwords
    namespaces: Namespaces

    async def record(
        self, scope: str, kind: str, target: str, before: object = None, after: object = None
    ) -> None:
        """These tables share no commit with an engine. Record first, so that none is missed."""
        driver = self.namespaces.get("default" if scope == EVERYWHERE else scope).driver
        audit.record(driver.act(), kind, target, before, after)
        await driver.durable(lambda: None)


def clean_name(what: str, given: str) -> str:
    name = unicodedata.normalize("NFKC", given).strip()
    if not _NAME.fullmatch(name):
        raise DefinitionError(
            f"A {what}'s name has 1 to 128 letters, digits, spaces or any of _.@+-, "
            "and starts with a letter or a digit."
        )
    return name


def user_name(given: str) -> str:
    return clean_name("user", given.casefold())
