from django.urls import include, path

urlpatterns = [path("", include("gpustats.api.urls")), path("", include("gpustats.web.urls"))]

handler400 = "gpustats.api.errors.bad_request"
handler403 = "gpustats.web.pages.forbidden"
handler404 = "gpustats.web.pages.not_found"
handler500 = "gpustats.web.pages.server_error"
