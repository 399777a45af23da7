"""The head: a process on the client's host that holds the job and the controller.

Start with `server`. It hears of the job from `jobs`, and of the workers from `nodes`.
"""
