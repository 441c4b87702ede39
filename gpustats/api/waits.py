"""/api/v1/waits"""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.reports import waits


class WaitsView(APIView):
    @described("getWaits", waits.WaitParams, waits.WaitList, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """How long the GPU runs that started in a range had waited, by one key."""
        asked = waits.WaitParams.read(request.query_params)
        reply = waits.wait_list(required_caller(request), asked)
        if asked.get("format") == "csv":
            return csv_reply(f"waits-by-{asked['by']}", list(waits.WaitRow.__annotations__), reply["results"], asked)
        return Response(reply)
