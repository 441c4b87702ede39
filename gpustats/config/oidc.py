"""The settings for signing in through an OpenID Connect provider."""

from dataclasses import dataclass, field

from gpustats.config import parsers
from gpustats.config.environment import Environment, url
from gpustats.lib.errors import UserError
from gpustats.lib.transport import is_private


@dataclass(frozen=True)
class OidcSettings:
    issuer: str = ""  # empty while it is off
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    scopes: tuple[str, ...] = ()
    name_claim: str = ""
    groups_claim: str = ""
    admin_groups: frozenset[str] = frozenset()
    viewer_groups: frozenset[str] = frozenset()


def read(env: Environment) -> OidcSettings:
    scopes = env.text("GPUSTATS_OIDC_SCOPES", "profile email").replace(",", " ").split()
    oidc = OidcSettings(
        issuer=env.get("GPUSTATS_OIDC_ISSUER", _issuer, ""),
        client_id=env.text("GPUSTATS_OIDC_CLIENT_ID"),
        client_secret=env.get("GPUSTATS_OIDC_CLIENT_SECRET", parsers.secret, ""),
        scopes=("openid", *(scope for scope in scopes if scope != "openid")),
        name_claim=env.text("GPUSTATS_OIDC_NAME_CLAIM", "preferred_username"),
        groups_claim=env.text("GPUSTATS_OIDC_GROUPS_CLAIM", "groups"),
        admin_groups=frozenset(env.items("GPUSTATS_OIDC_ADMIN_GROUPS")),
        viewer_groups=frozenset(env.items("GPUSTATS_OIDC_VIEWER_GROUPS")),
    )
    if oidc.issuer and not oidc.client_id:
        raise UserError("GPUSTATS_OIDC_ISSUER needs GPUSTATS_OIDC_CLIENT_ID, which the provider gives.")
    if oidc.issuer and not env.text("GPUSTATS_URL"):
        raise UserError("GPUSTATS_OIDC_ISSUER needs GPUSTATS_URL, the address to which the provider sends people back.")
    return oidc


def _issuer(text: str) -> str:
    if not is_private(url(text, ("https", "http"))):
        raise ValueError("it must start with https://, except on loopback")
    if "/.well-known/" in text:
        raise ValueError("it must be the issuer itself, without /.well-known/ and what follows")
    return text
