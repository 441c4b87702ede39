from django.apps import AppConfig


class NoticesConfig(AppConfig):
    name = "gpustats.notices"
