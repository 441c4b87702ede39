from django.apps import AppConfig


class PolicyConfig(AppConfig):
    name = "gpustats.policy"
    verbose_name = "Idle policy"
