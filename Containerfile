# Two images, for amd64 or arm64. docs/images.md says how to build and push them.
#   --target pdcluster   the operator, the agent and the router
#   --target engine      the built-in engine, with torch
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 python3 \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives \
 && useradd --uid 65532 --home-dir /tmp --shell /usr/sbin/nologin pdcluster

FROM python AS tools
RUN apt-get update \
 && apt-get install --yes --no-install-recommends g++ libssl-dev python3-dev python3-venv \
 && python3 -m venv /opt/tools \
 && python3 -m venv --without-pip /opt/pdcluster
WORKDIR /src
COPY constraints.txt ./
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_NO_CACHE_DIR=1

# Dependencies have layers of their own, so that a change to the source rebuilds and ships little.
FROM python AS requirements
COPY pyproject.toml /
RUN python3 -c 'import tomllib; project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], sep="\n", file=open("/base.txt", "w")); \
print(*project["optional-dependencies"]["engine"], sep="\n", file=open("/engine.txt", "w"))' \
 && touch --date=@0 /base.txt /engine.txt

FROM tools AS dependencies
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
COPY --from=requirements /base.txt ./
RUN /opt/tools/bin/pip --python /opt/pdcluster install --requirement base.txt

FROM dependencies AS engine-dependencies
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
COPY --from=requirements /engine.txt ./
RUN /opt/tools/bin/pip --python /opt/pdcluster install --requirement engine.txt

FROM tools AS package
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
COPY . .
RUN /opt/tools/bin/pip --python /opt/pdcluster install --no-deps .

FROM python AS runtime
ENV PATH=/opt/pdcluster/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp PYTHONUNBUFFERED=1
USER 65532

FROM runtime AS engine
COPY --from=engine-dependencies /opt/pdcluster /opt/pdcluster
COPY --from=package /opt/pdcluster /opt/pdcluster
CMD ["python", "-m", "pd_engine", "--help"]

FROM runtime AS pdcluster
COPY --from=dependencies /opt/pdcluster /opt/pdcluster
COPY --from=package /opt/pdcluster /opt/pdcluster
CMD ["pdcluster", "--help"]
