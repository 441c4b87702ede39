from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from gpustats.ledger import lock
from gpustats.lib import disk


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    # Reads may still work, but nothing can be stored, not even that capture is failing.
    if disk.holds_the_database() and disk.is_full():
        return JsonResponse({"status": 503, "message": "The disk that holds the database is full."}, status=503)
    try:
        lock.state()
    except DatabaseError:
        return JsonResponse({"status": 503, "message": "The database is not answering."}, status=503)
    return JsonResponse({"status": 200})
