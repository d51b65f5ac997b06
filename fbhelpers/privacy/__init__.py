"""Accounting, and the plan that every private step follows."""
