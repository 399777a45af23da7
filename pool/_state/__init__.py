"""What is kept on disk about pools and runs. Runs in the client and in the head."""
