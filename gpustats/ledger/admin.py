from django.contrib import admin
from django.http import HttpRequest

from gpustats.ledger.models import SetAside
from gpustats.lib import times
from gpustats.lib.readonly_admin import ReadOnlyAdmin


@admin.register(SetAside)
class SetAsideAdmin(ReadOnlyAdmin):
    """Deleting a note changes no figure, and the note returns if its subject is met again."""

    list_display = ["subject", "kind", "reason", "first_met", "last_met"]
    list_display_links = None
    list_filter = ["kind"]
    search_fields = ["subject", "reason"]
    ordering = ["-last_seen"]

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True

    @admin.display(ordering="first_seen")
    def first_met(self, note: SetAside) -> str | None:
        return times.iso(note.first_seen)

    @admin.display(ordering="last_seen")
    def last_met(self, note: SetAside) -> str | None:
        return times.iso(note.last_seen)
