# The image in which the pipeline's tasks run. From the repository's root:
#   buildah build -f images/Dockerfile -t localhost/stepwell:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

# Where pip looks, for a mirror or for a build of torch without CUDA.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS

ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /opt/stepwell

# Dependencies have a layer of their own, which a change to the code leaves in the cache.
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/venv \
 && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > requirements.txt \
 && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY README.md LICENSE ./
COPY stepwell stepwell
COPY components components
COPY pipelines pipelines
RUN pip install --no-cache-dir --no-deps . && useradd --uid 1000 --create-home stepwell

USER 1000
WORKDIR /home/stepwell
CMD ["stepwell", "--help"]
