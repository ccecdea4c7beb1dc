"""A naive pipeline: JSON-encoded columns, a Faust agent and scikit-learn's mutual information.

Run as `python naive_baseline.py BOOTSTRAP TOPIC N_COLUMNS`. It prints columns per second.
"""

import os
import sys
import time

import faust
from sklearn.metrics import mutual_info_score

bootstrap, topic, n_columns = sys.argv[1:]
app = faust.App(topic, broker=f"kafka://{bootstrap}", web_enabled=False, topic_disable_leader=True)


@app.agent(app.topic(topic, value_serializer="json"))
async def score_columns(stream: faust.StreamT) -> None:
    """Read the first record as the target, and score the next `n_columns` records against it."""
    target, scores, start_time = None, [], 0.0
    async for values in stream:
        if target is None:
            target, start_time = values, time.perf_counter()
            continue
        scores.append(mutual_info_score(target, values))
        if len(scores) == int(n_columns):
            columns_per_second = len(scores) / (time.perf_counter() - start_time)
            os.write(1, f" {columns_per_second}".encode())  # Faust redirects `sys.stdout`.
            os._exit(0)


faust.Worker(app, quiet=True, loglevel="error").execute_from_commandline()
