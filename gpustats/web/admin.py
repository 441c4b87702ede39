from django.contrib import admin
from django.contrib.admin.models import LogEntry

from gpustats.ledger.models import Price
from gpustats.lib.readonly_admin import ReadOnlyAdmin
from gpustats.web.price_admin import PriceAdmin

admin.site.register(Price, PriceAdmin)


@admin.register(LogEntry)
class ChangeAdmin(ReadOnlyAdmin):
    list_display = fields = ("action_time", "user", "action_flag", "kind", "item", "change")
    list_filter = ["action_flag"]
    list_select_related = ["user", "content_type"]

    @admin.display(ordering="content_type")
    def kind(self, entry: LogEntry) -> str | None:
        return entry.content_type.name if entry.content_type else None

    @admin.display(ordering="object_repr")
    def item(self, entry: LogEntry) -> str:
        return entry.object_repr

    def change(self, entry: LogEntry) -> str:
        return entry.get_change_message()
