"""Moves a site from SQLite to PostgreSQL."""
