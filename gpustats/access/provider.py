"""The site's OpenID Connect provider, through Authlib. That is slow to import, so import this only to use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from authlib.integrations.base_client import MismatchingStateError, OAuthError
from authlib.integrations.django_client import DjangoOAuth2App, OAuth
from django.conf import settings
from django.http import HttpRequest, HttpResponseRedirect
from joserfc.errors import JoseError

from gpustats.access.identities import Denied
from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact

TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60
ISSUER_FIX = "see that it runs, and that GPUSTATS_OIDC_ISSUER is exactly the issuer that it publishes"


def check() -> None:
    """Raises UserError unless the provider publishes its endpoints and keys."""
    with _explaining_outages():
        _discover().fetch_jwk_set()


def send_to_provider(request: HttpRequest, callback_url: str) -> HttpResponseRedirect:
    """Returns the redirect to the provider, and keeps the state, the nonce and PKCE's verifier in the session."""
    with _explaining_outages():
        return _discover().authorize_redirect(request, callback_url)


def claims_of(request: HttpRequest) -> dict[str, Any]:
    """Returns the checked claims of whoever the provider has sent back. Raises Denied, or UserError in an outage."""
    with _explaining_outages():
        client = _discover()
        try:
            return _redeem_code(client, request)
        except MismatchingStateError:
            raise Denied("That sign-in has expired, or was not started in this browser.") from None
        except (OAuthError, JoseError) as error:
            if "error" in request.GET:  # anyone can put words in a link, so they are not shown
                raise Denied("The provider did not sign you in.") from None
            raise Denied(redact(f"The provider's answer was not accepted ({str(error).rstrip(': ')}).")) from None


def _redeem_code(client: DjangoOAuth2App, request: HttpRequest) -> dict[str, Any]:
    # Authlib checks the ID token's signature, issuer, audience, expiry and nonce.
    token = client.authorize_access_token(request, leeway=CLOCK_SKEW_SECONDS)
    claims = dict(token.get("userinfo") or {})
    if not claims.get("sub"):
        raise Denied("The provider gave no ID token.")
    oidc = settings.OIDC
    lacks_groups = oidc.groups_claim not in claims and (oidc.admin_groups or oidc.viewer_groups)
    if (oidc.name_claim not in claims or lacks_groups) and "userinfo_endpoint" in client.server_metadata:
        return dict(client.userinfo(token=token)) | claims
    return claims


def _discover() -> DjangoOAuth2App:
    """Returns a client that has just read the provider's endpoints, so that nothing it knows is stale."""
    oidc = settings.OIDC
    client: DjangoOAuth2App = OAuth().register(
        "oidc",
        client_id=oidc.client_id,
        client_secret=oidc.client_secret or None,
        server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(oidc.scopes),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
    )
    # Accounts are tied to the issuer, so it must be this very one.
    if client.load_server_metadata()["issuer"] != oidc.issuer:
        raise UserError(f"The OIDC provider calls itself {client.server_metadata['issuer']}", ISSUER_FIX)
    return client


@contextmanager
def _explaining_outages() -> Iterator[None]:
    provider = f"The OIDC provider at {settings.OIDC.issuer}"
    try:
        yield
    except requests.exceptions.SSLError:
        raise UserError(f"{provider} failed at TLS", "name your site's CA file in REQUESTS_CA_BUNDLE") from None
    except (requests.ConnectionError, requests.Timeout):
        raise UserError(f"{provider} is not answering", ISSUER_FIX) from None
    # Authlib raises the last three for replies of the wrong shape.
    except (requests.RequestException, OAuthError, RuntimeError, ValueError, AttributeError) as error:
        raise UserError(redact(f"{provider} gave an answer that cannot be used ({error})"), ISSUER_FIX) from None
