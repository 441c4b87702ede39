"""Django's settings and ours. docs/reference/settings.md describes each."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpustats.accounting.findings.kinds import Thresholds
from gpustats.config import idle_policy, mail, notices, oidc, parsers, paths, secrets
from gpustats.config.environment import Environment, existing_file, number
from gpustats.config.paths import bundled
from gpustats.lib.errors import UserError
from gpustats.telemetry import selectors

env = Environment(Path(".env"))
DATA_DIR, SECRET_KEY = paths.prepare(env.text("GPUSTATS_DATA_DIR"))

# Prometheus
PROMETHEUS_URL = env.url("PROMETHEUS_URL", "http", "https")
PROMETHEUS_TOKEN = env.get("GPUSTATS_PROMETHEUS_TOKEN", parsers.secret, "")
PROMETHEUS_HEADERS: dict[str, str] = env.get("GPUSTATS_PROMETHEUS_HEADERS", parsers.headers, {})
PROMETHEUS_CA_FILE = env.get("GPUSTATS_PROMETHEUS_CA_FILE", existing_file, "")

# Which series are read
_cluster_filter = env.get("GPU_METRICS_CLUSTER", selectors.for_cluster, selectors.Filter())
LIVE_FILTER = env.get("GPU_METRICS_LABEL_FILTER", selectors.parse, _cluster_filter)
CAPTURE_FILTER = env.get("GPU_METRICS_CAPTURE_LABEL_FILTER", selectors.parse, LIVE_FILTER)
if env.text("GPU_METRICS_CAPTURE_LABEL_FILTER"):
    CAPTURE_FILTER_SOURCE = "capture-env"
elif LIVE_FILTER.matchers:
    CAPTURE_FILTER_SOURCE = "metrics-env"
else:
    CAPTURE_FILTER_SOURCE = "none"
CAPTURE_TOKEN = env.get("GPU_METRICS_CAPTURE_TOKEN", parsers.secret, "")
CAPTURE_INTERVAL = env.number("GPUSTATS_CAPTURE_INTERVAL", 60, lowest=1, highest=86_400)
SHARD_NODES = int(env.number("GPUSTATS_SHARD_NODES", 512, lowest=1, highest=100_000))

# Slurm
_slurm_host = env.get("SLURM_SERVER", parsers.host, "")
_slurm_port = int(env.number("SLURM_SERVER_PORT", 6820, lowest=1, highest=65_535))
# Checked only if it is used, since .env may be shared with the dashboard.
_slurm_protocol = env.choice("SLURM_PROTOCOL", "http", "https") if _slurm_host else env.text("SLURM_PROTOCOL")
SLURM_URL = f"{_slurm_protocol}://{_slurm_host}:{_slurm_port}" if _slurm_host else ""
SLURM_SOURCE = env.choice("GPUSTATS_SLURM_SOURCE", "rest", "sacct")
if SLURM_SOURCE == "rest" and not SLURM_URL:
    SLURM_SOURCE = ""
SLURM_API_VERSION = env.get("SLURM_API_VERSION", parsers.api_version, "")
SLURM_API_ACCOUNT = env.get("SLURM_API_ACCOUNT", parsers.secret, "")
SLURM_API_TOKEN = env.get("SLURM_API_TOKEN", parsers.secret, "")
SLURM_TOKEN_FILE = env.text("GPUSTATS_SLURM_TOKEN_FILE")  # may be gone for a moment as it rotates
SLURM_CA_FILE = env.get("GPUSTATS_SLURM_CA_FILE", existing_file, "")
SLURM_CLUSTERS = env.items("GPUSTATS_SLURM_CLUSTERS")
SLURM_CONF = env.text("SLURM_CONF")

# Features, figures and retention
GPU_ROUTES_ENABLED = env.flag("NEXT_PUBLIC_ENABLE_GPU_UTILIZATION", True)
HISTORY_ENABLED = env.flag("NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN", True)
PUBLIC_API = env.choice("GPUSTATS_PUBLIC_API", "local", "true", "false")
TIME_ZONE = env.get("GPUSTATS_TIME_ZONE", parsers.time_zone, "UTC")
GRES_FRACTIONS: dict[str, float] = env.get("GPUSTATS_GRES_FRACTIONS", parsers.fractions, {})
WEB_WORKERS = int(env.number("GPUSTATS_WEB_WORKERS", 2, lowest=1, highest=64))
CURRENCY = env.text("GPUSTATS_CURRENCY", "USD")
PRICE_PER_KWH = env.get("GPUSTATS_PRICE_PER_KWH", lambda text: number(text, 0, 1e6), None)
CO2_KG_PER_KWH = env.get("GPUSTATS_CO2_KG_PER_KWH", lambda text: number(text, 0, 2), None)
_thresholds = {}
for _name, _default in vars(Thresholds()).items():
    _highest = 10_000 if "minutes" in _name else 100  # the others are percentages
    _thresholds[_name] = env.number(f"GPUSTATS_FINDING_{_name.upper()}", _default, lowest=0.1, highest=_highest)
FINDING_THRESHOLDS = Thresholds(**_thresholds)
KEEP_TIMELINE_DAYS = env.number("GPUSTATS_KEEP_TIMELINE_DAYS", 0, lowest=1, highest=36_500)
KEEP_CPU_JOB_DAYS = env.number("GPUSTATS_KEEP_CPU_JOB_DAYS", 0, lowest=1, highest=36_500)
LOG_ROOTS: list[str] = env.get("GPUSTATS_LOG_ROOTS", parsers.folders, [])
BANNER = env.text("GPUSTATS_BANNER")
MAIL = mail.read(env)
IDLE_POLICY = idle_policy.read(env, has_mail=MAIL.is_set_up, has_slurm=bool(SLURM_SOURCE))

# Storage
REDIS_URL = env.url("REDIS_URL", "redis", "rediss")
_sqlite = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": DATA_DIR / "gpustats.sqlite3",
    "OPTIONS": {
        "transaction_mode": "IMMEDIATE",
        "timeout": 120,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
    },
}
_database = env.get("SLURM_JOB_METRICS_DATABASE_URL", parsers.database, _sqlite)
DATABASES = {"default": _database | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
CACHES = {
    "default": {
        "BACKEND": "gpustats.lib.cache.SharedCache",
        "LOCATION": str(DATA_DIR / "cache"),
        "KEY_PREFIX": "gpustats",
        "VERSION": 2,  # values are pickled, so raise this when a cached class moves or changes its fields
        "OPTIONS": {"MAX_ENTRIES": 10_000},
    }
}

# Kept out of logs, errors and pages
SECRETS = [
    secrets.basic_auth(PROMETHEUS_URL),
    *secrets.in_environment(env),
    *secrets.in_headers(PROMETHEUS_HEADERS),
    IDLE_POLICY.webhook,
    *secrets.in_urls(MAIL.smtp_url, IDLE_POLICY.webhook, PROMETHEUS_URL, REDIS_URL),
    str(_database.get("PASSWORD") or ""),
]

# The site's address, and signing in
DEBUG = False
ALLOWED_HOSTS = env.items("GPUSTATS_ALLOWED_HOSTS") or ["*"]
COORDINATORS_LEAD = env.flag("GPUSTATS_COORDINATORS_LEAD", False)
AUTH_HEADER = env.text("GPUSTATS_AUTH_HEADER")
TRUSTED_PROXIES: list[Any] = env.get("GPUSTATS_TRUSTED_PROXIES", parsers.networks, [])
if AUTH_HEADER and not TRUSTED_PROXIES:
    raise UserError("GPUSTATS_AUTH_HEADER needs GPUSTATS_TRUSTED_PROXIES, the addresses that may send it.")
AUTH_STRIP_DOMAIN = env.get("GPUSTATS_AUTH_STRIP_DOMAIN", mail.domain, "")
SLURM_LOGIN = env.flag("GPUSTATS_SLURM_LOGIN", False)
OIDC = oidc.read(env)
SECRETS.append(secrets.client_auth(OIDC.client_id, OIDC.client_secret))

SITE_URL = env.url("GPUSTATS_URL", "https", "http").rstrip("/")
NOTICES = notices.read(env, has_mail=MAIL.is_set_up, has_slurm=bool(SLURM_SOURCE), has_site_url=bool(SITE_URL))
_site = urlsplit(SITE_URL)
FORCE_SCRIPT_NAME = _site.path or None
STATIC_URL = f"{_site.path}/static/"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = _site.path or "/"
SESSION_COOKIE_NAME = "gpustats_session"  # other portals may share the host
CSRF_COOKIE_NAME = "gpustats_csrf"
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"] if SITE_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _site.scheme == "https"
if SECURE_SSL_REDIRECT:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_HOST = _site.netloc
    SECURE_REDIRECT_EXEMPT = [r"(^|/)(api/|healthz$|metrics$)"]  # programs on the same machine go round the proxy
    SECURE_HSTS_SECONDS = 180 * 86_400
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]  # HSTS for a whole domain is not ours to ask for
CSRF_FAILURE_VIEW = "gpustats.web.pages.csrf_failure"
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "base-uri": ["'none'"],
        "object-src": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}
AUTHENTICATION_BACKENDS = [
    "django.contrib.auth.backends.ModelBackend",
    "django.contrib.auth.backends.RemoteUserBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "signin"
LOGIN_REDIRECT_URL = "overview"

# Django's own machinery
WHITENOISE_USE_FINDERS = True  # so that there is no collectstatic step
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [bundled("templates")],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "gpustats.web.pages.context",
            ]
        },
    }
]

ROOT_URLCONF = "gpustats.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
USE_I18N = False
APPEND_SLASH = False
DATA_UPLOAD_MAX_MEMORY_SIZE = 1_000_000

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "gpustats.web.apps.AdminConfig",
    "jobs",
    "gpustats",
    "gpustats.ledger",
    "gpustats.access",
    "gpustats.policy",
    "gpustats.billing",
    "gpustats.fleet",
    "gpustats.notices",
    "gpustats.web",
    "gpustats.demo",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "gpustats.access.signin.ProxyHeaderMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["gpustats.api.auth.CallerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["gpustats.api.auth.ReadsJobs"],
    "DEFAULT_RENDERER_CLASSES": ["gpustats.api.rendering.JsonRenderer"],
    "DEFAULT_PARSER_CLASSES": [],
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "gpustats.api.rendering.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "gpustats.api.errors.handle",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "gpustats",
    "DESCRIPTION": "GPU accounting for Slurm clusters.",
    "VERSION": "1",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "redacting": {"()": "gpustats.lib.redaction.Formatter", "fmt": "%(asctime)s %(levelname)s %(message)s"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "redacting"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},
}

# Doctor finds typos by comparing these. So read every setting above this line, and whether or not it is used.
KNOWN_NAMES = frozenset(env.names_asked_for)
GIVEN_NAMES = [name for name in env.values if name.upper().startswith("GPUSTATS_")]
