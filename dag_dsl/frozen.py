"""The base class of specs."""

import msgspec


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable data. Its JSON leaves defaults out, so a new option changes no version."""
