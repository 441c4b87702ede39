from django.contrib import admin

from gpustats.lib.readonly_admin import ReadOnlyAdmin
from gpustats.policy.messages import clock
from gpustats.policy.models import Action


@admin.register(Action)
class ActionAdmin(ReadOnlyAdmin):
    fields = ("when", "by", "step", "display_id", "cluster", "user", "channel", "outcome", "reason")
    list_display = fields
    list_filter = ["step", "channel", "outcome"]
    search_fields = ["=display_id", "=raw_id", "=user", "=actor"]
    ordering = ["-id"]

    @admin.display(ordering="time")
    def when(self, action: Action) -> str:
        return clock(action.time)

    def by(self, action: Action) -> str:
        return action.actor or "the policy"

    def reason(self, action: Action) -> str:
        return action.detail
