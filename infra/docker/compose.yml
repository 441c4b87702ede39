# From the top of a checkout, with the settings and POSTGRES_PASSWORD in .env:
#   docker compose --env-file .env -f infra/docker/compose.yml up -d --build
name: gpustats

x-gpustats: &gpustats
  build: {context: ../.., dockerfile: infra/docker/Dockerfile}
  init: true
  restart: unless-stopped
  env_file: ../../.env
  environment:
    GPUSTATS_DATA_DIR: /var/lib/gpustats
    SLURM_JOB_METRICS_DATABASE_URL: postgres://gpustats:${POSTGRES_PASSWORD}@postgres/gpustats
    REDIS_URL: redis://redis:6379/0
  volumes: ["data:/var/lib/gpustats"]  # shared, so that all containers have one secret key

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: gpustats
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, in letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gpustats]
      interval: 5s
      retries: 24

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]  # it holds only the queue and the cache

  web:
    <<: *gpustats
    ports: ["127.0.0.1:3020:3020"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3020/healthz')"]
      interval: 15s
      start_period: 10m

  worker:
    <<: *gpustats
    command: [gpustats, worker]
    depends_on:
      web: {condition: service_healthy}  # web migrates the database

volumes:
  data:
  postgres:
