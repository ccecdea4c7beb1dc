# Two targets: `worker`, and `ranker`, which adds torch. The build context is the repository root.
FROM python:3.15.1-slim-trixie AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 streamsel \
    && install --directory --owner streamsel /home/streamsel/.cache
WORKDIR /src
COPY LICENSE README.md pyproject.toml ./
COPY streamsel streamsel
RUN pip install .
ENV NUMBA_CACHE_DIR=/home/streamsel/.cache/numba
ENTRYPOINT ["streamsel"]

FROM base AS ranker
RUN pip install ".[torch]"
USER 10001
WORKDIR /home/streamsel
CMD ["ranker"]

FROM base AS worker
USER 10001
WORKDIR /home/streamsel
CMD ["worker"]
