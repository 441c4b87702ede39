from django.apps import AppConfig
from django.db.models.signals import pre_delete, pre_save


class AccessConfig(AppConfig):
    name = "gpustats.access"

    def ready(self) -> None:
        from gpustats.access import people

        # Signals, so that a command or a script has the same effect as the admin's forms.
        pre_save.connect(people.on_change, sender="auth.User")
        pre_delete.connect(people.on_delete, sender="auth.User")
