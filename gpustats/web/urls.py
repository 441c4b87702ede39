from django.contrib import admin
from django.contrib.auth.views import LogoutView
from django.urls import path

from gpustats.web.views import job, jobs, nodes, overview, signin, status, usage

admin.autodiscover()

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("jobs", jobs.job_list, name="jobs"),
    path("jobs/<int:our_id>", job.detail, name="job"),
    path("jobs/<int:our_id>/hosts", job.hosts, name="job-hosts"),
    path("job/<str:slurm_id>", job.by_slurm_id, name="slurm-job"),
    path("nodes", nodes.grid, name="nodes"),
    path("nodes/<path:name>/card", nodes.card, name="node-card"),
    path("nodes/<path:name>", nodes.detail, name="node"),
    path("usage", usage.usage_page, name="usage"),
    path("status", status.status, name="status"),
    path("signin", signin.SignInView.as_view(), name="signin"),
    path("signout", LogoutView.as_view(), name="signout"),
    path("admin/", admin.site.urls),
]
