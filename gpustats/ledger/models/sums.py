"""The columns that jobs and measurements share."""

from django.db import models


class Sums(models.Model):
    """`accounting.measurements.Measurement` describes these."""

    readings = models.BigIntegerField(default=0)
    device_seconds = models.FloatField(default=0)
    gpu_seconds = models.FloatField(default=0)
    busy_seconds = models.FloatField(default=0)
    idle_seconds = models.FloatField(default=0)
    engine_seconds = models.FloatField(default=0)
    memory_seconds = models.FloatField(default=0)
    memory_used_seconds = models.FloatField(default=0)
    power_seconds = models.FloatField(default=0)
    joules = models.FloatField(default=0)
    min_utilization = models.FloatField(null=True)
    max_utilization = models.FloatField(null=True)
    max_memory = models.FloatField(null=True)

    class Meta:
        abstract = True
