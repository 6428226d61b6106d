FROM python:3.13-slim AS build
ARG EXTRAS=all
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/handrail \
    && /opt/handrail/bin/pip install --no-cache-dir "/source[$EXTRAS]" \
    && /opt/handrail/bin/pip uninstall -y pip

FROM python:3.13-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends libseccomp2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home handrail \
    && install -d -o handrail -m 700 /data
COPY --from=build /opt/handrail /opt/handrail
ENV PATH=/opt/handrail/bin:$PATH HANDRAIL_DB=/data/handrail.db
USER 10001
# Mount the directory that contains handrail.yaml here.
WORKDIR /policy
VOLUME /data
EXPOSE 8700
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8700/healthz')"]
ENTRYPOINT ["handrail"]
CMD ["serve", "--host", "0.0.0.0"]
