"""The documents for contacts and alerts."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType


class ContactChange(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is. Null removes it, or restores its default."""

    phone: str | UnsetType | None = UNSET
    email: str | UnsetType | None = UNSET
    webhook: str | UnsetType | None = UNSET
    #: webhook, slack, dingtalk or feishu. By default it is told from the URL.
    format: str | UnsetType | None = UNSET
    #: What signs the webhook's messages.
    secret: str | UnsetType | None = UNSET
    #: Each channel gets at most `rate` messages in any `per` seconds.
    rate: int | UnsetType | None = UNSET
    per: int | UnsetType | None = UNSET


class Contact(Struct):
    """Someone to alert. Only the scheme and the host of the webhook are shown."""

    name: str
    phone: str | None
    email: str | None
    webhook: str | None
    format: str
    signed: bool
    rate: int
    per: int


class Members(Struct, forbid_unknown_fields=True):
    members: list[str]


class ContactList(Struct):
    """A group of contacts, or the default contacts and groups of an app."""

    name: str
    members: list[str]


class AlertMessage(Struct):
    """What a signed webhook receives."""

    id: str
    namespace: str
    #: failure, timeout, slow, success, no_worker, missed, deadline, summary or test.
    kind: str
    title: str
    detail: str
    #: The workflow's name, or APP/JOB.
    subject: str | None
    run_id: str | None
    node: str | None
    #: For a summary, how many alerts it stands for.
    count: int
    contact: str
    created_at: datetime


class Alert(AlertMessage):
    """A message to one channel of one contact, and how its delivery stands."""

    #: webhook, email or sms.
    channel: str
    #: held, pending, delivered or failed.
    state: str
    attempts: int
    error: str | None
    retry_at: datetime | None
    ended_at: datetime | None
