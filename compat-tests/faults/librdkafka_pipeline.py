"""The consume-transform-produce application that pipelines.py describes, with librdkafka.

Arguments: NAME JOURNAL INPUT OUTPUT OUTPUT_PARTITIONS PRODUCER_SETTINGS CONSUMER_SETTINGS. The
settings are JSON.
"""

import faulthandler
import json
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from support.journal import Journal

_ABORT_EVERY = 4
_INPUTS_AT_MOST = 100
_PAUSE_SECONDS = 0.1
_OFFSETS_TIMEOUT_SECONDS = 2
_STUCK_SECONDS = 30
_NO_COORDINATOR = (KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_NOT_AVAILABLE)


class _Pipeline:
    def __init__(
        self,
        journal: Journal,
        consumer: Consumer,
        output: str,
        partitions: int,
        producer_settings: dict[str, Any],
    ) -> None:
        self._journal = journal
        self._consumer = consumer
        self._output = output
        self._partitions = partitions
        self._producer_settings = producer_settings
        self._inputs: list[Message] = []
        # Kept for ever, since destroying a producer waits for its requests.
        self._stuck: list[Producer] = []
        self._take_new_epoch()

    def run(self, name: str, topic: str) -> None:
        self._subscribe(topic)
        for number in count(1):
            # Shows in the log which call of the library does not return.
            faulthandler.dump_traceback_later(_STUCK_SECONDS)
            self._read_inputs(topic)
            transaction, began, producer = f"{name}/{number}", time.monotonic(), self._producer
            if self._attempt(transaction, topic, commit=number % _ABORT_EVERY != 0):
                self._journal.note("committed", transaction)
            else:
                self._journal.note("aborted", transaction)
                self._rewind(topic)
            # A request that timed out may yet arrive. librdkafka keeps its epoch from one
            # transaction to the next, so no broker could tell which of them the request is for.
            slow = (time.monotonic() - began) * 1000 >= self._producer_settings["socket.timeout.ms"]
            if slow and producer is self._producer:
                self._take_new_epoch()

    def _take_new_epoch(self) -> None:
        """This also aborts the last producer's open transaction."""
        self._producer = Producer(self._producer_settings)
        self._producer.init_transactions()

    def _subscribe(self, topic: str) -> None:
        self._consumer.subscribe([topic], on_revoke=lambda *_: self._inputs.clear())

    def _read_inputs(self, topic: str) -> None:
        self._inputs.clear()
        while len(self._inputs) < _INPUTS_AT_MOST:
            message = self._consumer.poll(0 if self._inputs else _PAUSE_SECONDS)
            if message is None:
                if self._inputs:
                    return
            elif (error := message.error()) is None:
                self._inputs.append(message)
            elif error.fatal():
                raise KafkaException(error)
            else:
                print(error, file=sys.stderr)
                # If the coordinator moves just as librdkafka asks where to begin, it does not ask
                # again, and reads nothing until the next rebalance.
                if "Failed to fetch committed offset" in error.str():
                    self._consumer.unsubscribe()
                    self._subscribe(topic)

    def _attempt(self, transaction: str, topic: str, *, commit: bool) -> bool:
        """Ends the transaction, and tells whether it committed."""
        producer = self._producer
        places = [(each.partition() or 0, each.offset() or 0) for each in self._inputs]
        inputs = [f"{partition}@{offset}" for partition, offset in places]
        offsets = [TopicPartition(topic, n, last + 1) for n, last in dict(places).items()]
        self._journal.note("began", transaction, *inputs)
        producer.begin_transaction()
        try:
            for n, each in enumerate(inputs):
                value = f"{transaction} {each}"
                producer.produce(self._output, value, partition=n % self._partitions)
            producer.flush()
            time.sleep(_PAUSE_SECONDS)
            if not self._send_offsets(offsets):
                self._stuck.append(producer)
                self._take_new_epoch()
                return False
            time.sleep(_PAUSE_SECONDS)
            if commit:
                self._journal.note("committing", transaction)
                producer.commit_transaction()
                return True
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            print(error, file=sys.stderr)
        producer.abort_transaction()
        return False

    def _send_offsets(self, offsets: list[TopicPartition]) -> bool:
        """False if that got no answer, after which this producer cannot even abort.

        When a coordinator fails meanwhile, the call may stop sending requests and outlast its own
        timeout for ever, on Apache Kafka too. So it gets a thread that can be left behind.
        """
        producer, member = self._producer, self._consumer.consumer_group_metadata()
        outcome: SimpleQueue[KafkaException | None] = SimpleQueue()

        def call() -> None:
            try:
                producer.send_offsets_to_transaction(offsets, member)
                outcome.put(None)
            except KafkaException as error:
                outcome.put(error)

        Thread(target=call, daemon=True).start()
        try:
            error = outcome.get(timeout=_OFFSETS_TIMEOUT_SECONDS)
        except Empty:
            return False
        if error and not error.args[0].retriable():
            raise error
        return error is None

    def _rewind(self, topic: str) -> None:
        partitions = {each.partition() or 0 for each in self._inputs}
        for each in self._committed([TopicPartition(topic, n) for n in partitions]):
            if each.error:
                raise KafkaException(each.error)
            self._consumer.seek(TopicPartition(topic, each.partition, max(each.offset, 0)))

    def _committed(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """librdkafka leaves it to its caller to ask again when no coordinator answers."""
        while True:
            try:
                return self._consumer.committed(partitions)
            except KafkaException as error:
                if error.args[0].code() not in _NO_COORDINATOR:
                    raise
                time.sleep(_PAUSE_SECONDS)


def main() -> None:
    name, path, topic, output, partitions, of_producer, of_consumer = sys.argv[1:]
    journal = Journal(Path(path))
    with closing(Consumer(json.loads(of_consumer))) as consumer:
        try:
            pipeline = _Pipeline(
                journal, consumer, output, int(partitions), json.loads(of_producer)
            )
            pipeline.run(name, topic)
        except KafkaException as error:
            journal.note("failed", name, error)
            raise


if __name__ == "__main__":
    main()
