# From the top of a checkout: docker build -f infra/docker/Dockerfile -t gpustats .
FROM python:3.11-slim AS build
RUN python -m venv /opt/gpustats
WORKDIR /source
COPY requirements.txt .
RUN /opt/gpustats/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
RUN /opt/gpustats/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 3020 --home-dir /var/lib/gpustats gpustats && install -d -m 700 -o gpustats /var/lib/gpustats
COPY --from=build /opt/gpustats /opt/gpustats
ENV PATH=/opt/gpustats/bin:$PATH GPUSTATS_DATA_DIR=/var/lib/gpustats
USER gpustats
WORKDIR /var/lib/gpustats
VOLUME /var/lib/gpustats
EXPOSE 3020
CMD ["gpustats", "serve", "--bind", "0.0.0.0:3020"]
