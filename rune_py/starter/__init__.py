"""A small project to start from."""

from rune_py.starter.create import create_project

__all__ = ["create_project"]
