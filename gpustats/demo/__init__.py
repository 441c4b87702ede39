"""A simulated cluster, which feeds a real Prometheus for the service to read."""
