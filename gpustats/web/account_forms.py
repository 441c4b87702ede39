"""What an admin can send from the pages of accounts."""

import io

from django import forms

from gpustats.billing.accounts import parse_contacts
from gpustats.lib.errors import UserError
from jobs import associations, plausible
from jobs.associations import Listing

MAX_COST_CENTRE_CHARACTERS = 100


class ImportForm(forms.Form):
    file = forms.FileField()
    cluster = forms.CharField(required=False, max_length=plausible.MAX_NAME_CHARACTERS["cluster"])

    def clean_file(self) -> Listing:
        upload = self.cleaned_data["file"]
        if upload.size > associations.MAX_CHARACTERS:
            raise forms.ValidationError(f"The file is larger than the limit of {associations.MAX_CHARACTERS:,} bytes.")
        try:
            return associations.read_file(io.BufferedReader(io.BytesIO(upload.read())))
        except UserError as error:
            raise forms.ValidationError(str(error)) from None


class DetailsForm(forms.Form):
    cost_centre = forms.CharField(required=False, max_length=MAX_COST_CENTRE_CHARACTERS)
    contacts = forms.CharField(required=False)

    def clean_cost_centre(self) -> str:
        return " ".join(self.cleaned_data["cost_centre"].split())

    def clean_contacts(self) -> list[str]:
        try:
            return parse_contacts(self.cleaned_data["contacts"])
        except UserError as error:
            raise forms.ValidationError(str(error)) from None
