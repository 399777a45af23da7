"""The public functions and classes behind `import pool`. Runs in the client."""
