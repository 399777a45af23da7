"""Handing out tasks and collecting their results. Runs in the client. Start with `service`."""
