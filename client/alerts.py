"""The calls on contacts and alerts."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from headrace.dag_dsl.mode_spec import parse_words

from .blocking import Blocking, blocking
from .transport import Transport
from .wire import alerts as wire
from .wire.resources import Page


class ContactFields(TypedDict, total=False):
    phone: str | None
    email: str | None
    webhook: str | None
    format: str | None
    secret: str | None
    rate: int | None
    per: int | None


class AlertCalls(Transport):
    async def contacts(self) -> list[wire.Contact]:
        return (await self._json(Page[wire.Contact], "GET", "contacts")).items

    async def contact(self, name: str) -> wire.Contact:
        return await self._json(wire.Contact, "GET", "contacts", name)

    async def set_contact(self, name: str, **fields: Unpack[ContactFields]) -> wire.Contact:
        """Add a contact, or change the fields that are given. None removes one."""
        change = wire.ContactChange(**fields)
        return await self._json(wire.Contact, "PUT", "contacts", name, body=change)

    async def remove_contact(self, name: str) -> wire.Contact:
        return await self._json(wire.Contact, "DELETE", "contacts", name)

    async def test_contact(self, name: str) -> list[wire.Alert]:
        """Send a test alert to each channel of a contact, and tell how each one went."""
        return (await self._json(Page[wire.Alert], "POST", "contacts", name, "test")).items

    async def contact_groups(self) -> list[wire.ContactList]:
        return (await self._json(Page[wire.ContactList], "GET", "contact-groups")).items

    async def set_contact_group(
        self, name: str, members: str | Sequence[str] | None
    ) -> wire.ContactList:
        """Set the contacts in a group, or with None remove it."""
        return await self._set_members("contact-groups", name, members)

    async def app_contacts(self) -> list[wire.ContactList]:
        return (await self._json(Page[wire.ContactList], "GET", "app-contacts")).items

    async def set_app_contacts(
        self, app: str, members: str | Sequence[str] | None
    ) -> wire.ContactList:
        """Set the contacts and groups that an app alerts by default, or with None remove them."""
        return await self._set_members("app-contacts", app, members)

    async def alerts(
        self,
        *,
        state: str | None = None,
        contact: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[wire.Alert]:
        """Alerts with the state of their delivery, newest first."""
        asked = {"state": state, "contact": contact, "limit": limit, "cursor": cursor}
        return await self._json(Page[wire.Alert], "GET", "alerts", **asked)

    async def _set_members(
        self, where: str, name: str, members: str | Sequence[str] | None
    ) -> wire.ContactList:
        if members is None:
            return await self._json(wire.ContactList, "DELETE", where, name)
        body = wire.Members(list(parse_words("contact", members)))
        return await self._json(wire.ContactList, "PUT", where, name, body=body)


class BlockingAlertCalls(Blocking):
    contacts = blocking(AlertCalls.contacts)
    contact = blocking(AlertCalls.contact)
    set_contact = blocking(AlertCalls.set_contact)
    remove_contact = blocking(AlertCalls.remove_contact)
    test_contact = blocking(AlertCalls.test_contact)
    contact_groups = blocking(AlertCalls.contact_groups)
    set_contact_group = blocking(AlertCalls.set_contact_group)
    app_contacts = blocking(AlertCalls.app_contacts)
    set_app_contacts = blocking(AlertCalls.set_app_contacts)
    alerts = blocking(AlertCalls.alerts)
