from django.contrib.admin import apps


class AdminConfig(apps.SimpleAdminConfig):
    """Leaves finding the admin modules to the URLs, so that commands start without them."""

    default = False
    default_site = "gpustats.web.admin_site.AdminSite"
