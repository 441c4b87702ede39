"""The routes by which people get in without an admin."""

from django.urls import path

from gpustats.web.views import oidc, tokens

urlpatterns = [
    path("signin/oidc", oidc.start, name="oidc"),
    path("signin/oidc/callback", oidc.finish, name="oidc-callback"),
    path("tokens", tokens.tokens_page, name="tokens"),
]
