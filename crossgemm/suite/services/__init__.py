"""What runs inside a worker process, where torch and Triton may be imported."""
