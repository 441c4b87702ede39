from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from gpustats.ledger import bulk


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        bulk.state()
    except DatabaseError:
        return JsonResponse({"status": 503, "message": "The database is not answering."}, status=503)
    return JsonResponse({"status": 200})
