"""Moving values between processes: pickling, shared memory, ZeroMQ and collectives."""
