"""Warns of a price that names something which no job has had, as that is most often a typo."""

import difflib

from gpustats.accounting.gpu_models import names_model
from gpustats.ledger.models import Job, NodeModel, Price
from jobs.models import Run

MOST_NAMES_LISTED = 8


def warnings(price: Price) -> list[str]:
    """Returns a sentence for each name in a price that matches nothing known."""
    sentences = []
    if price.model:
        models = _known_models()
        if not any(names_model(price.model, model) for model in models):
            sentences.append(_unknown("GPU model", price.model, models))
    for field, noun in (("partition", "partition"), ("qos", "QOS"), ("cluster", "cluster")):
        if name := getattr(price, field):
            known = _known_names(field)
            if name.casefold() not in map(str.casefold, known):
                sentences.append(_unknown(noun, name, known))
    return sentences


def _known_models() -> set[str]:
    models = set(NodeModel.objects.values_list("model", flat=True).distinct())
    for model, other_models in Job.objects.values_list("model", "other_models").distinct():
        models.update([model, *other_models.split("\n")])
    return models - {""}


def _known_names(field: str) -> set[str]:
    names = set(Job.objects.values_list(field, flat=True).distinct())
    # Prices go by a job's cluster, which is its series' label if they have one, whatever Slurm calls it.
    others = NodeModel.objects if field == "cluster" else Run.objects
    for listed in others.values_list(field, flat=True).distinct():
        names.update(listed.split(","))  # a waiting job may name several partitions
    return names - {""}


def _unknown(noun: str, name: str, known: set[str]) -> str:
    sentence = f"“{name}” matches no known {noun}, so this price applies to nothing yet."
    if not known:
        return f"{sentence} No job has named one so far."
    closest = difflib.get_close_matches(name, known, n=MOST_NAMES_LISTED, cutoff=0)
    return f"{sentence} Known, the closest first: {', '.join(closest)}."
