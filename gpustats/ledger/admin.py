from django.contrib import admin

from gpustats.ledger.models import Price


@admin.register(Price)
class PriceAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["__str__", "model", "partition", "since", "per_gpu_hour"]
    ordering = ["model", "partition", "-since"]
