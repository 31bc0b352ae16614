"""Turns workflow files into definitions, in this process or safely in others."""

from .definitions import Definitions, collect
from .project import Project
from .scanning import scan

__all__ = ["Definitions", "Project", "collect", "scan"]
