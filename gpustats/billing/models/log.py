from django.db import models


class LogEntry(models.Model):
    """Something that was done to prices, adjustments, budgets, accounts or statements."""

    time = models.FloatField()
    actor = models.TextField()  # who was signed in, or who ran the command
    action = models.TextField()  # such as "price set"
    detail = models.TextField()

    class Meta:
        db_table = "gpustats_billing_log"
        verbose_name = "billing log entry"
        verbose_name_plural = "billing log"

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"
