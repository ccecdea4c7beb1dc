"""A subscriber that refits a model whenever the selection changes, using only a Kafka client.

Run: python examples/current_model.py KAFKA_ADDRESS JOB FILE.parquet TARGET
The Parquet file represents a feature store, with numeric columns and a classification target.
Start the job with: streamsel publish FILE.parquet --target TARGET --job JOB
"""

import json
import sys

import numpy as np
from kafka import KafkaConsumer
from pyarrow import parquet
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

bootstrap, job, parquet_path, target_name = sys.argv[1:]
y = parquet.read_table(parquet_path, columns=[target_name])[target_name].to_numpy()


def fit_model(feature_names):
    """Fit a classifier to the named columns, and print its test accuracy."""
    X = np.column_stack(parquet.read_table(parquet_path, columns=feature_names).columns)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    model = HistGradientBoostingClassifier(max_iter=30).fit(X_train, y_train)
    print(f"Accuracy {model.score(X_test, y_test):.2f} with {feature_names}", flush=True)
    return model


def poll_events(consumer):
    """Yield the job's events from one poll. The key of a record is its job's name."""
    for records in consumer.poll(timeout_ms=500).values():
        for record in records:
            if record.key == job.encode():
                yield json.loads(record.value)


consumer = KafkaConsumer(
    "streamsel.events",
    bootstrap_servers=bootstrap,
    auto_offset_reset="earliest",
    enable_auto_commit=False,
    isolation_level="read_committed",  # Otherwise a worker crash can cause duplicate events.
)
selected_features, fitted_features, is_finished = set(), set(), False
while not is_finished:
    for event in poll_events(consumer):
        if event["type"] == "feature_selected":
            selected_features.add(event["feature"])
        elif event["type"] == "feature_deselected":
            selected_features.remove(event["feature"])
        elif event["type"] == "job_finished":
            is_finished = True
    if selected_features and selected_features != fitted_features:  # At most one fit per poll.
        model = fit_model(sorted(selected_features))
        fitted_features = set(selected_features)
consumer.close()
