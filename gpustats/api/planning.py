"""/api/v1/planning"""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.lib import times
from gpustats.reports import planning


class PlanningView(APIView):
    @described("getPlanning", planning.PlanningParams, planning.PlanShape, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """Each model's supply, demand, waits and lost hours, by default for all time. For admins and viewers."""
        caller = required_caller(request)
        planning.require_access(caller)
        asked = planning.PlanningParams.read(request.query_params)
        plan = planning.plan(caller, asked.get("start", 0), asked.get("end", times.LATEST), asked.get("cluster"))
        if asked.get("format") == "csv":
            return csv_reply("planning", list(planning.ModelPlan.__annotations__), plan.rows, asked)
        return Response(plan.shape)
