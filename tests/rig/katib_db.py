"""A stand-in for Katib's db-manager, to which trials push their metrics over gRPC."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

from stepwell.engines.kubeflow.katib.push import request_class


class Database:
    def __init__(self):
        self.metrics = {}  # by Trial and by name, in the order of their times
        self.is_away = False

    def report(self, data, context):
        import grpc

        if self.is_away:
            context.abort(grpc.StatusCode.UNAVAILABLE, "Prepare SQL statement failed")
        request = request_class().FromString(data)
        assert request.observation_log.metric_logs, "its SQL would be malformed"
        logs = request.observation_log.metric_logs
        for log in sorted(logs, key=lambda log: datetime.fromisoformat(log.time_stamp)):
            values = self.metrics.setdefault(request.trial_name, {}).setdefault(log.metric.name, [])
            values.append(log.metric.value)
        return b""


@contextmanager
def katib_db():
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")  # or it logs at each new process
    import grpc

    database, server = Database(), grpc.server(ThreadPoolExecutor(4))
    methods = {"ReportObservationLog": grpc.unary_unary_rpc_method_handler(database.report)}
    service = grpc.method_handlers_generic_handler("api.v1.beta1.DBManager", methods)
    server.add_generic_rpc_handlers([service])
    database.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield database
    finally:
        server.stop(None).wait()
