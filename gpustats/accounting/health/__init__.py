"""What shows that a card is sick. docs/reference/health.md has the rules in words."""
