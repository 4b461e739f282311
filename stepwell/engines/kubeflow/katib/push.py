"""Pushing a Trial's metrics to Katib's database, for which no training ever waits long."""

import sys
import threading
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

from stepwell.storage.records.base import now

METHOD = "/api.v1.beta1.DBManager/ReportObservationLog"
_SECONDS_BETWEEN_PUSHES = _SECONDS_TO_ANSWER = 5
_MAX_CURVE_VALUES = 4000  # those of one push go into the database in one statement
# Of Katib's api.proto. Its own SDK would hold protobuf at a release that kfp has left behind.
_MESSAGES = """
name: "katib.proto" syntax: "proto3"
message_type {
  name: "Metric"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING }
}
message_type {
  name: "MetricLog"
  field { name: "time_stamp" number: 1 type: TYPE_STRING }
  field { name: "metric" number: 2 type_name: "Metric" }
}
message_type {
  name: "ObservationLog"
  field { name: "metric_logs" number: 1 type_name: "MetricLog" label: LABEL_REPEATED }
}
message_type {
  name: "Request"
  field { name: "trial_name" number: 1 type: TYPE_STRING }
  field { name: "observation_log" number: 2 type_name: "ObservationLog" }
}
"""


class Pusher:
    """gRPC does not survive a fork, so it is loaded only once the program has begun to report."""

    def __init__(self, address: str, trial: str) -> None:
        self._address, self._trial = address, trial
        self._logs: list[dict[str, Any]] = []
        self._pushed, self._last_time = 0, now()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._keep_pushing, daemon=True)

    def add(self, values: dict[str, str]) -> None:
        if len(self._logs) < _MAX_CURVE_VALUES:
            self._append(values)
        if self._thread.ident is None:
            self._thread.start()

    def finish(self, values: dict[str, str]) -> None:
        """Katib looks for the result as soon as the job is complete, and never again."""
        self._finished.set()
        if self._thread.ident is not None:
            self._thread.join()
        self._append(values)
        if not self._push():
            print(
                f"stepwell: Katib's database at {self._address} does not answer, so its UI will "
                "lack this trial's metrics. The run has them. The address is kubeflow.katib_db.",
                file=sys.stderr,
            )

    def _append(self, values: dict[str, str]) -> None:
        self._last_time = max(now(), self._last_time + timedelta(microseconds=1))  # it sorts by it
        for name, value in values.items():
            metric = {"name": name, "value": value}
            self._logs.append({"time_stamp": self._last_time.isoformat(), "metric": metric})

    def _keep_pushing(self) -> None:
        while not self._finished.is_set():
            self._push()
            self._finished.wait(_SECONDS_BETWEEN_PUSHES)

    def _push(self) -> bool:
        if not (logs := self._logs[self._pushed :]):
            return True
        import grpc

        request = request_class()(trial_name=self._trial, observation_log={"metric_logs": logs})
        # An image may name a proxy, which is for the internet.
        channel = grpc.insecure_channel(self._address, [("grpc.enable_http_proxy", 0)])
        with channel, suppress(grpc.RpcError):
            channel.unary_unary(METHOD)(request.SerializeToString(), timeout=_SECONDS_TO_ANSWER)
            self._pushed += len(logs)
            return True
        return False


@cache
def request_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_MESSAGES, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))
