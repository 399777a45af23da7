"""What Grid Engine, PBS and LSF share: each runs one script, on the job's first host."""
