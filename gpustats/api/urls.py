from django.urls import path

from gpustats.api import arrays, gpu, health, jobs, login, logs, metrics, node, report, running, schema, usage, waits

urlpatterns = [
    path("api/gpu", gpu.GpuView.as_view()),
    path("api/gpu/report", report.ReportView.as_view()),
    path("api/gpu/node", node.NodeView.as_view()),
    path("api/v1/jobs", jobs.JobListView.as_view(), name="api-jobs"),
    path("api/v1/jobs/<int:id>", jobs.JobView.as_view()),
    path("api/v1/jobs/<int:id>/timeline", jobs.TimelineView.as_view(), name="api-timeline"),
    path("api/v1/jobs/<int:id>/log", logs.LogView.as_view()),
    path("api/v1/jobs/<int:id>/log-files", logs.LogFilesView.as_view()),
    path("api/v1/arrays/<int:array_id>", arrays.ArrayView.as_view()),
    path("api/v1/running", running.RunningView.as_view()),
    path("api/v1/usage", usage.UsageView.as_view(), name="api-usage"),
    path("api/v1/capacity", usage.CapacityView.as_view()),
    path("api/v1/login", login.LoginView.as_view()),
    path("api/v1/logout", login.LogoutView.as_view()),
    path("api/v1/waits", waits.WaitsView.as_view(), name="api-waits"),
    path("api/schema", schema.SchemaView.as_view()),
    path("healthz", health.healthz),
    path("metrics", metrics.MetricsView.as_view()),
]
