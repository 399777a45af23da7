"""Workers on machines that this one can log in to.

`hosts` runs where every backend does. `connections` is the job itself, a process on this machine.
"""
