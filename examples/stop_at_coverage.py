"""An infinite feature generator that stops when the selection reaches its coverage threshold.

Run: python examples/stop_at_coverage.py [KAFKA_ADDRESS]
With KAFKA_ADDRESS, a worker must be running. `streamsel up` starts one.
"""

import sys
import uuid
from itertools import count

import numpy as np

import streamsel

N_SENSORS = 12

rng = np.random.default_rng(0)
sensors = rng.normal(size=(N_SENSORS, 3000))
is_fault = sensors[3] > np.roll(sensors[8], 2)


def generate_features():
    """Yield a (name, values) comparison for every pair of sensors at lag 0, 1, 2, and so on."""
    for lag in count():
        for left, right in np.ndindex(N_SENSORS, N_SENSORS):
            yield f"s{left} > s{right} at lag {lag}", sensors[left] > np.roll(sensors[right], lag)


def send_until_coverage(send_feature, sink):
    """Call `send_feature` until `sink`, a Publisher or an OnlineSelector, reaches coverage."""
    for feature_count, (name, values) in enumerate(generate_features(), start=1):
        send_feature(name, values)
        if sink.coverage_reached:
            print(f"Stopped after {feature_count:,} features.")
            return


if len(sys.argv) > 1:
    bootstrap, job = sys.argv[1], f"sensors-{uuid.uuid4().hex[:8]}"
    with streamsel.Publisher(bootstrap, job=job) as publisher:
        publisher.set_target(is_fault, coverage=0.95)
        send_until_coverage(publisher.publish_feature, publisher)
        publisher.finish()
    print("Selected:", streamsel.fold(streamsel.subscribe(bootstrap, job=job)))
else:
    selector = streamsel.OnlineSelector(is_fault, coverage=0.95)
    send_until_coverage(selector.add_feature, selector)
    print("Selected:", selector.selection.features)
