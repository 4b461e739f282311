# Stepwell's own image, for kubeflow.image. docs/images.md explains it. From the repository's root:
#   buildah build --layers -f images/Dockerfile -t localhost/stepwell:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim

# Build arguments have a stage of their own. After an ARG, older releases of buildah find nothing
# in a registry's cache, and every RUN records the values in the image's history.
FROM ${BASE_IMAGE} AS choices
WORKDIR /choices
# cpu or cuda. PyPI's torch brings the CUDA libraries, so both variants have the same base.
ARG VARIANT=cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
# Empty takes PyPI's torch, which leaves out older cards, such as the V100, and older drivers.
ARG TORCH_CUDA_INDEX=
RUN case "$VARIANT:$TORCH_CPU_INDEX$TORCH_CUDA_INDEX" in \
      *@*) echo "Leave torch's index empty, and put the login in the pip secret." >&2; exit 2 ;; \
      cpu:*) index=$TORCH_CPU_INDEX ;; \
      cuda:*) index=$TORCH_CUDA_INDEX ;; \
      *) echo "VARIANT should be cpu or cuda." >&2; exit 2 ;; \
    esac \
 && printf %s "${index:+--index-url $index}" >torch-index.txt
# Any of hf, onnx and mlflow, with commas between them. The serve extra is always there.
ARG EXTRA=
# With the build's own requirements in the list, the code's layer needs no network.
COPY pyproject.toml constraints.txt ./
RUN python3 -c 'import sys, tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
extras = file["project"]["optional-dependencies"]; \
extra = [need for name in ["serve", *sys.argv[1].split(",")] if name for need in extras[name]]; \
print(*file["project"]["dependencies"], *extra, *file["build-system"]["requires"], sep="\n")' \
    "$EXTRA" >requirements.txt

FROM ${BASE_IMAGE}
# Some clusters mount the GPU driver in /usr/local/nvidia, and leave it to the image to look there.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PYTHONUNBUFFERED=1
# Or torch would build some of its kernels for a GPU at first use, which takes a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
WORKDIR /opt/stepwell

# Dependencies have a layer of their own, which a change to the code leaves in the cache.
# torch goes first: with a mere extra index out of reach, pip would quietly take the CUDA build.
# The base image has no bytecode for Python's library, which every pod would then compile anew.
COPY --from=choices /choices/*.txt ./
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
 && python3 -m venv /opt/venv \
 && pip install --no-cache-dir -c constraints.txt --no-deps -r torch-index.txt torch \
 && pip install --no-cache-dir -c constraints.txt -r requirements.txt \
 && python3 -m compileall -q -x 'site-packages|/test|lib2to3' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && useradd --uid 1000 --gid 100 --create-home stepwell

COPY . .
RUN pip install --no-cache-dir --no-index --no-deps --no-build-isolation . && rm -r build ./*.egg-info

# Numbers, because Kubernetes cannot check runAsNonRoot against a name. They are those of a
# Kubeflow notebook, whose volumes belong to group 100.
USER 1000:100
WORKDIR /home/stepwell
CMD ["stepwell", "--help"]
