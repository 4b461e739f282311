"""Answering KServe's v2 protocol over HTTP. Only `app` and `tensors` import the serve extra."""
