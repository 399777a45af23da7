"""What Grid Engine, PBS and LSF share: each runs one script, on the job's first host.

Like every backend, it runs in the client and the head, and gives a supervisor its placement.
"""
