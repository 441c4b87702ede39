"""Checks the cards after their GPU time is stored, so that it never waits for this or fails with it."""
