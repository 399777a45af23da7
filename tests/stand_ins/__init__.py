"""Stateful stand-ins for schedulers that cannot be installed for the tests."""
