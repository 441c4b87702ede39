"""The fleet's tables. Times are epoch seconds."""
