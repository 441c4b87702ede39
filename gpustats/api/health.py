"""/healthz"""

from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from gpustats.api.errors import error_reply
from gpustats.ledger import lock
from gpustats.lib import disk


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    # Reads may still work, but nothing can be stored, not even that capture is failing.
    if disk.holds_the_database() and disk.is_full():
        return error_reply(503, "The disk that holds the database is full.")
    try:
        lock.state()
    except DatabaseError:
        return error_reply(503, "The database is not answering.")
    return JsonResponse({"status": 200})
