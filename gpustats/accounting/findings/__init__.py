"""What went wrong in a job, what it cost, and what to do. A false accusation is worse than a miss."""
