"""Running one block and judging its end. Runs in the client. Start with `runner`."""
