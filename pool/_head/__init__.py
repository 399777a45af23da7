"""The head: one process beside the notebook that holds the controller and the job."""
