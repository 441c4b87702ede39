"""Removes a person who has left, and takes their name out of what is stored."""
