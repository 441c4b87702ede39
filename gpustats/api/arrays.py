"""/api/v1/arrays"""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import scope_of
from gpustats.api.auth import required_caller
from gpustats.api.schema import described
from gpustats.reports import arrays


class ArrayView(APIView):
    @described("getArray", arrays.ArrayParams, arrays.ArrayShape)
    def get(self, request: Request, array_id: int) -> Response:
        """The newest job array with Slurm's id, as a whole."""
        asked = arrays.ArrayParams.read(request.query_params)
        scope = scope_of(required_caller(request))
        task = arrays.find(scope, array_id, asked.get("cluster"), asked.get("task"))
        return Response(arrays.summary(task, scope))
