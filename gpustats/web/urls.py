from django.contrib import admin
from django.urls import include, path, register_converter
from django.urls.converters import StringConverter

from gpustats.web.views import (
    accounts,
    array,
    billing_log,
    cancel,
    health,
    home,
    job,
    job_log,
    jobs,
    mail,
    nodes,
    oidc,
    overview,
    planning,
    prices,
    signin,
    status,
    tokens,
    usage,
    waits,
)


class Label(StringConverter):
    regex = r"[\s\S]*"  # a label's value may be any text, or none


register_converter(Label, "label")
admin.autodiscover()

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("home", home.home_page, name="home"),
    path("jobs", jobs.job_list, name="jobs"),
    path("jobs/<int:our_id>", job.detail, name="job"),
    path("jobs/<int:our_id>/array", array.detail, name="array"),
    path("jobs/<int:our_id>/hosts", job.hosts, name="job-hosts"),
    path("jobs/<int:our_id>/log", job_log.tail, name="job-log"),
    path("jobs/<int:our_id>/cancel", cancel.cancel, name="job-cancel"),
    path("job/<str:slurm_id>", job.by_slurm_id, name="slurm-job"),
    path("nodes", nodes.grid, name="nodes"),
    path("node-cards/<label:name>", nodes.card, name="node-card"),
    path("nodes/<label:name>", nodes.detail, name="node"),
    path("health", health.health, name="health"),
    path("gpus/<label:uuid>", health.card_page, name="card"),
    path("usage", usage.usage_page, name="usage"),
    path("waits", waits.waits_page, name="waits"),
    path("planning", planning.planning_page, name="planning"),
    path("prices", prices.price_list, name="prices"),
    path("billing-log", billing_log.billing_log, name="billing-log"),
    path("", include("gpustats.web.statement_urls")),
    path("accounts", accounts.account_list, name="accounts"),
    path("accounts/<label:account>", accounts.account_page, name="account"),
    path("status", status.status, name="status"),
    path("signin", signin.SignInView.as_view(), name="signin"),
    path("signin/oidc", oidc.start, name="oidc"),
    path("signin/oidc/callback", oidc.finish, name="oidc-callback"),
    path("tokens", tokens.tokens_page, name="tokens"),
    path("mail", mail.own_mail, name="mail"),
    path("mail/unsubscribe", mail.unsubscribe, name="unsubscribe"),
    path("mail/preview", mail.preview, name="mail-preview"),
    path("mail/preview/html", mail.preview_html, name="mail-preview-html"),
    path("password", signin.change_password, name="password"),
    path("signout", signin.SignOutView.as_view(), name="signout"),
    path("admin/", admin.site.urls),
]
