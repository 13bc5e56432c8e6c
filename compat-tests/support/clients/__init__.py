"""The stock clients, behind one interface."""

from .base import CODECS, Client, Sending
from .confluent import ConfluentKafka
from .console import Console
from .drivers import FranzGo, KafkaJs
from .kafka_python import KafkaPython
from .kcat import Kcat

CLIENTS: list[type[Client]] = [Console, Kcat, ConfluentKafka, KafkaPython, FranzGo, KafkaJs]

__all__ = [
    "CLIENTS",
    "CODECS",
    "Client",
    "ConfluentKafka",
    "Console",
    "FranzGo",
    "KafkaPython",
    "Sending",
]
