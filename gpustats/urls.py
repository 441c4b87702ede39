from django.urls import include, path

urlpatterns = [path("", include("gpustats.api.urls"))]

handler400 = "gpustats.api.errors.bad_request"
handler404 = "gpustats.api.errors.not_found"
handler500 = "gpustats.api.errors.server_error"
