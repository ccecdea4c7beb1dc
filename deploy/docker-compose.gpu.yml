# docker compose -f docker-compose.yml -f deploy/docker-compose.gpu.yml up --build
services:
  ranker:
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
