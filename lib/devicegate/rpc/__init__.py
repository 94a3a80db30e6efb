"""gRPC plumbing: servers, channels and batched streams."""
