"""Workers on machines that this one can log in to."""
