"""Follows live runs."""

from skerry.watching.display import watch

__all__ = ["watch"]
