"""/api/v1/jobs/<id>/log, and where its files are."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.schema import described
from gpustats.lib.tailing import Piece
from gpustats.reports import job_logs, jobs


class LogView(APIView):
    @described("getLog", job_logs.LogParams, Piece)
    def get(self, request: Request, id: int) -> Response:
        """Up to 64 KiB of a job's output, for its owner and admins. `offset` is where the next piece begins."""
        asked = job_logs.LogParams.read(request.query_params)
        caller = required_caller(request)
        job = jobs.visible_job(caller, id)
        piece = job_logs.piece(job, job_logs.files(caller, job), asked["stream"], asked.get("offset"))
        return Response(piece, headers={"Cache-Control": "no-store"})


class LogFilesView(APIView):
    @described("getLogFiles", None, job_logs.LogFiles)
    def get(self, request: Request, id: int) -> Response:
        """The paths of a job's output, with Slurm's patterns filled in, for its owner and admins."""
        caller = required_caller(request)
        return Response(job_logs.files(caller, jobs.visible_job(caller, id)))
