"""The GPUs that a cluster had, and where their time went, by model."""
