"""Locating Java and the Apache Kafka jars."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock

from streamsel.errors import BrokerError

_POM_PATH = Path(__file__).with_name("pom.xml")
_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
_MIN_JAVA_VERSION = 17
_JAVA_INSTALL_HINT = (
    "Install it with `apt-get install default-jre-headless` or `brew install openjdk`."
)

logger = logging.getLogger(__name__)


def find_java() -> str:
    """Return the `java` in `JAVA_HOME`, or else on `PATH`, and raise if it is too old for Kafka."""
    java_home = os.environ.get("JAVA_HOME")
    java = (java_home and shutil.which("java", path=Path(java_home, "bin"))) or shutil.which("java")
    requirement = f"Kafka requires Java {_MIN_JAVA_VERSION} or later"
    if not java:
        raise BrokerError(
            f"{requirement}, but `java` is not in JAVA_HOME or on PATH. {_JAVA_INSTALL_HINT}"
        )
    result = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    version_match = re.search(r'version "(\d+)', result.stderr)
    if not version_match or int(version_match[1]) < _MIN_JAVA_VERSION:
        first_line = result.stderr.strip().partition("\n")[0]
        raise BrokerError(
            f"{requirement}, but `{java} -version` printed: {first_line}. {_JAVA_INSTALL_HINT}"
        )
    return java


def find_jars(kafka_home: Path | None) -> Path:
    """Return the jar directory of `kafka_home`, or else a cache that Maven fills on first use."""
    if kafka_home is not None:
        for directory in (kafka_home / "libs", kafka_home):
            if any(directory.glob("kafka_2.*.jar")):
                return directory
        raise BrokerError(
            f"--kafka-home {kafka_home} is not a Kafka directory: it has no libs/kafka_2.*.jar."
        )
    cache_directory = platformdirs.user_cache_path("streamsel", ensure_exists=True)
    pom_hash = hashlib.sha256(_POM_PATH.read_bytes()).hexdigest()[:12]
    jar_directory = cache_directory / f"kafka-{pom_hash}"
    with FileLock(f"{jar_directory}.lock"):
        if not jar_directory.exists():
            _download_jars(jar_directory)
    return jar_directory


def _download_jars(jar_directory: Path) -> None:
    maven = shutil.which("mvn")
    if not maven:
        raise BrokerError(
            "Maven is required once, to download Kafka, but `mvn` is not on PATH. Install it with "
            "`apt-get install maven` or `brew install maven`, or pass --kafka-home."
        )
    logger.info("Downloading Apache Kafka with Maven into the cache at %s.", jar_directory)
    # The final rename is atomic, so an interrupted download never leaves an incomplete cache.
    with tempfile.TemporaryDirectory(dir=jar_directory.parent) as temporary_directory:
        shutil.copy(_POM_PATH, temporary_directory)
        command = [maven, "-B", "-q", _COPY_GOAL]
        command += ["-DincludeScope=runtime", "-DoutputDirectory=libs"]
        result = subprocess.run(
            command, cwd=temporary_directory, capture_output=True, text=True, check=False
        )
        if result.returncode:
            output = result.stdout + result.stderr
            raise BrokerError(f"Maven could not download Kafka:\n{output[:2000]}")
        Path(temporary_directory, "libs").rename(jar_directory)
