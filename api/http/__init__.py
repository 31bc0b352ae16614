"""The aiohttp application."""

from .application import make_application

__all__ = ["make_application"]
