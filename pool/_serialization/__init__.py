"""Pickling values, with the functions and classes that a notebook defines.

This runs in the client and in workers. The head never loads a user's data.
"""
