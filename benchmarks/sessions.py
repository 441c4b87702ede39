"""Signs in to an installed product's pages."""

from tests.support.product import Product

SIGN_IN = """from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.create(username={name!r}, is_superuser={name!r} == "admin"))
print(client.cookies.output(attrs=[], header="").strip())"""


def headers_of(product: Product, name: str) -> dict[str, str]:
    """Makes a user, who is an admin if so named, and returns the headers of their browser."""
    return {"Cookie": product.run("shell", "--no-imports", "--command", SIGN_IN.format(name=name)).strip()}


def open_page(product: Product, headers: dict[str, str], path: str) -> None:
    status, body = product.request(path, headers)
    assert status == 200 and 'name="password"' not in body, f"{path} answered {status}"
