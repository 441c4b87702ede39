"""/api/v1/gpus"""

from typing import TypedDict

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.jobs import public_url
from gpustats.api.schema import described
from gpustats.reports import card_detail, cards


class CardPage(TypedDict):
    results: list[cards.CardShape]
    next: str | None


class CardListView(APIView):
    @described("listCards", cards.ListParams, CardPage)
    def get(self, request: Request) -> Response:
        """Every card, with its state as of its cluster's last reading. For admins and viewers."""
        results, next_cursor = cards.list_page(required_caller(request), cards.ListParams.read(request.query_params))
        page: CardPage = {"results": results, "next": None}
        if next_cursor:
            page["next"] = replace_query_param(public_url(request), "cursor", next_cursor)
        return Response(page)


class CardView(APIView):
    @described("getCard", None, card_detail.Detail)
    def get(self, request: Request, uuid: str) -> Response:
        """One card, with where it has been, its events and the jobs that it hurt. For admins and viewers."""
        return Response(card_detail.detail(cards.visible_card(required_caller(request), uuid)))
