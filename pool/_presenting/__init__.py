"""How the doctors' reports read and look. Nothing here knows what was examined.

words    phrases, and text that is safe to show
markup   pieces of HTML
items    one finding with its evidence and its fix, as text and as HTML
"""
