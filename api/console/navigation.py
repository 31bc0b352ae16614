"""The links that every page has."""

from typing import NamedTuple

from ..access import Need


class Link(NamedTuple):
    #: The first part of the path.
    section: str
    label: str
    icon: str
    role: Need = "viewer"


NAVIGATION = {
    "": (
        Link("", "Overview", "overview"),
        Link("runs", "Runs", "play"),
        Link("workflows", "Workflows", "workflow"),
        Link("jobs", "Jobs", "job"),
    ),
    "Resources": (
        Link("workers", "Workers", "worker"),
        Link("pools", "Pools", "layers"),
        Link("calendars", "Calendars", "calendar"),
        Link("contacts", "Contacts", "bell"),
    ),
    "System": (
        Link("operations", "Operation records", "list"),
        Link("users", "Users", "user", "administrator"),
        Link("tokens", "Tokens", "held"),
        Link("reference", "API reference", "code"),
    ),
}
