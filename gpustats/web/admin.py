from django.contrib import admin
from django.contrib.admin.models import LogEntry

from gpustats.lib.readonly_admin import ReadOnlyAdmin


@admin.register(LogEntry)
class ChangeAdmin(ReadOnlyAdmin):
    list_display = ["action_time", "user", "action_flag", "content_type", "object_repr", "get_change_message"]
    list_filter = ["action_flag"]
