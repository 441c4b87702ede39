from gpustats.access.admin import grants, tokens, users

__all__ = ["grants", "tokens", "users"]  # importing them registers their pages
