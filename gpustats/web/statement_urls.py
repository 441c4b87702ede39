from django.urls import path

from gpustats.web.views import adjustments, month_end, statements

urlpatterns = [
    path("statements", statements.month_list, name="statements"),
    path("statements/adjust", adjustments.adjust, name="adjust"),
    path("statements/refund", adjustments.refund, name="refund"),
    path("statements/<str:month>", statements.month_page, name="statement"),
    path("statements/<str:month>/jobs", statements.line_jobs, name="statement-jobs"),
    path("statements/<str:month>/close", month_end.close, name="statement-close"),
    path("statements/<str:month>/mail", month_end.mail, name="statement-mail"),
]
