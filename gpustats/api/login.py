"""/api/v1/login and /api/v1/logout"""

from typing import TypedDict

from django.conf import settings
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access import slurm_login
from gpustats.access.models import Origin, Token, digest
from gpustats.access.signin import client_address
from gpustats.api.auth import is_local, presented_secrets
from gpustats.api.schema import described
from gpustats.reports.errors import Problem


class Login(TypedDict):
    token: str
    expires: str


class Logout(TypedDict):
    message: str


class LoginView(APIView):
    authentication_classes = []  # an old token or a session must not matter
    permission_classes = [AllowAny]

    @described("logIn", None, Login)
    def post(self, request: Request) -> Response:
        """Trades the headers X-SLURM-USER-NAME and X-SLURM-USER-TOKEN for a token with the role user."""
        if not settings.SLURM_LOGIN:
            raise Problem(404, "Logging in with a Slurm token is off here (GPUSTATS_SLURM_LOGIN).")
        if not request.is_secure() and not is_local(request):
            raise Problem(403, "Logging in needs HTTPS. A proxy must say that it was used, in X-Forwarded-Proto.")
        name = request.headers.get("X-SLURM-USER-NAME", "")
        slurm_token = request.headers.get("X-SLURM-USER-TOKEN", "")
        try:
            token, secret = slurm_login.log_in(name, slurm_token, client_address(request))
        except slurm_login.Denied as error:
            raise Problem(401, str(error)) from None
        except slurm_login.Throttled:
            wait = {"Retry-After": str(slurm_login.THROTTLE_SECONDS)}
            raise Problem(429, "Too many logins have failed. Try again in a minute.", wait) from None
        reply = Login(token=secret, expires=f"{token.expires:%Y-%m-%dT%H:%M:%SZ}")
        return Response(reply, headers={"Cache-Control": "no-store"})


class LogoutView(APIView):
    authentication_classes = []  # it is about the token itself
    permission_classes = [AllowAny]

    @described("logOut", None, Logout)
    def post(self, request: Request) -> Response:
        """Revokes the token that it is called with, which must be from /api/v1/login."""
        digests = [digest(secret) for secret in presented_secrets(request)]
        if not Token.objects.filter(digest__in=digests, origin=Origin.LOGIN).update(is_revoked=True):
            raise Problem(401, "This route needs a token from /api/v1/login.")
        return Response(Logout(message="The token is revoked."))
