"""Checkpoints: the pretrained ones, your own, the Hub's and the DREUDC authors'."""

from udclib.zoo.card import Card, Score, Source
from udclib.zoo.card_text import model_card
from udclib.zoo.index import list_pretrained
from udclib.zoo.loading import as_restorer, load_pretrained
from udclib.zoo.publishing import publish
from udclib.zoo.registry import NETWORKS, STAGES
from udclib.zoo.restorer import Restorer

__all__ = [
    "NETWORKS",
    "STAGES",
    "Card",
    "Restorer",
    "Score",
    "Source",
    "as_restorer",
    "list_pretrained",
    "load_pretrained",
    "model_card",
    "publish",
]
