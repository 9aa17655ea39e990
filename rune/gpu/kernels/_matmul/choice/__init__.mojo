"""Choosing a plan. It is a pure function of the problem and the card, so a test can check it."""

from .choose import choose_plan
