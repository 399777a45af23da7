"""Variables on their way to a block, and Composites on their way back. Runs in the client."""
